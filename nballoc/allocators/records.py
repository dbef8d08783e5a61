"""A heap record, and the ranges of addresses that hold its tables."""

import os
from typing import Any

import numpy as np

from nballoc.devices.base import Region
from nballoc.kernels import tables
from nballoc.kernels.admin import lifecycle
from nballoc.kernels.alloc import references
from nballoc.kernels.heap import directory
from nballoc.kernels.tables import BLOCK, HEAP, THREAD, view
from nballoc.system import mapping
from nballoc.units import INT64_MAX

_KEPT_BYTES = tables.CACHE_LINE  # the fields of a heap record that outlive an allocator
_spare: list[int] = []


class HeapRecord:
    """`heap` is the record, as a structured scalar that writes through."""

    def __init__(self) -> None:
        try:
            address = _spare.pop()
        except IndexError:
            address = mapping.zeroed(tables.HEADER_BYTES)
            lifecycle.enlist(address)
        view(address, np.dtype(np.uint8), HEAP.itemsize + THREAD.itemsize)[_KEPT_BYTES:] = 0
        self.address, self.heap = address, view(address, HEAP)[0]
        self._ranges: dict[int, int] = {}  # the address of each but the device

    def describe(self, region: Region, alignment: int, has_directory: bool) -> None:
        """Reserve the tables for a device, and set the fields that never change."""
        row_bytes = min(mapping.machine_memory() // 2, mapping.fair_share() // 8)
        entries = region.span // directory.STRETCH + 1
        lengths = {
            tables.EXTENTS: row_bytes // 2,
            tables.LINKS: row_bytes // 2,
            tables.MEMINFOS: row_bytes,
            tables.PAGE_MAP: region.owns_pages * 8 * (region.span // tables.PAGE // 64 + 2),
            tables.SECTIONS: region.is_sparse * (region.span // tables.SECTION + 1),
            tables.DIRECTORY: has_directory * entries * directory.ENTRY_BYTES,
        }
        self.heap["committed"][tables.DEVICE] = region.committed
        self.set(
            **{tables.RANGES[each]: self.reserve(each, n) for each, n in lengths.items() if n},
            base=region.address,
            span=region.span,
            has_bytes=region.has_bytes,
            mask=alignment - 1,
            shift=alignment.bit_length() - 1,
            row_count=1,
            row_limit=min(row_bytes // BLOCK.itemsize, tables.ROW_MASK),
            row_salt=int.from_bytes(os.urandom(7)),
            clean_from=0 if region.owns_pages else INT64_MAX,
            fresh_is_zero=region.owns_pages,
            nrt_free=references.on_last_reference.link(),
            nrt_opaque=self.address,
        )

    def set(self, **fields: Any) -> None:
        for name, value in fields.items():
            self.heap[name] = value

    def reserve(self, which: int, nbytes: int) -> int:
        self.take_committed(which)  # Ctrl-C may have cut the release of an earlier one short
        self._ranges[which] = address = mapping.reserve(nbytes)
        return address

    def release(self, which: int) -> None:
        if which in self._ranges:
            mapping.release(self._ranges.pop(which), self.take_committed(which))

    def take_committed(self, which: int) -> int:
        committed = self.heap["committed"].data  # assigning to this makes no temporary array
        nbytes, committed[which] = committed[which], 0
        return int(nbytes)

    def retire(self) -> None:
        """Unmap the tables, and leave the record to a later allocator."""
        for which in list(self._ranges):
            self.release(which)
        address, self.address = self.address, 0
        if address:
            _spare.append(address)
