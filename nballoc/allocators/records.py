"""A heap record, and the ranges of addresses that hold its tables."""

import os
from typing import Any

import numpy as np

from nballoc._interrupts import call_into, deferring_ctrl_c
from nballoc.devices.base import Region
from nballoc.kernels import tables
from nballoc.kernels.admin import lifecycle
from nballoc.kernels.alloc import references
from nballoc.kernels.heap import directory
from nballoc.kernels.tables import BLOCK, FLAT_HEAP, HEAP, THREAD, view
from nballoc.system import mapping
from nballoc.units import INT64_MAX

_KEPT_BYTES = tables.CACHE_LINE  # the fields of a heap record that outlive an allocator
_spare: list[int] = []


def _add_spare() -> None:
    lifecycle.enlist.link()
    with deferring_ctrl_c():
        lifecycle.enlist(address := mapping.zeroed(tables.HEADER_BYTES))
        _spare.append(address)


class HeapRecord:
    """Its owner stores it first, and only then calls `obtain`, as for a `Reservation`."""

    def __init__(self) -> None:
        self.address = 0
        self.heap: Any = None  # the record, as a structured scalar that writes through
        self._taken: list[int] = []
        self._ranges: dict[int, mapping.Reservation] = {}  # all but the device

    def obtain(self) -> None:
        while not self._taken:
            try:
                call_into(self._taken, _spare.pop)
            except IndexError:
                _add_spare()
        address = self._taken[0]
        view(address, np.dtype(np.uint8), HEAP.itemsize + THREAD.itemsize)[_KEPT_BYTES:] = 0
        self.address, self.heap = address, view(address, FLAT_HEAP)[0]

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
        ranges = {tables.RANGES[each]: self.reserve(each, n) for each, n in lengths.items() if n}
        fixed = {
            "base": region.address,
            "has_bytes": region.has_bytes,
            "mask": alignment - 1,
            "shift": alignment.bit_length() - 1,
            "row_count": 1,
            "growth.span": region.span,
            "rows.limit": min(row_bytes // BLOCK.itemsize, tables.ROW_MASK),
            "rows.salt": int.from_bytes(os.urandom(7)),
            "pages.clean_from": 0 if region.owns_pages else INT64_MAX,
            "pages.fresh_is_zero": region.owns_pages,
            "nrt.free": references.on_last_reference.link(),
            "nrt.opaque": self.address,
        }
        self.set(ranges | fixed)

    def set(self, fields: dict[str, int]) -> None:
        """In this order, and in one step that Ctrl-C cannot split."""
        list(map(self.heap.__setitem__, fields, fields.values()))

    def committed(self, which: int) -> int:
        return 0 if self.heap is None else int(self.heap["committed"][which])

    def reserve(self, which: int, nbytes: int) -> int:
        self.release(which)  # Ctrl-C may have cut the release of an earlier one short
        self.heap["committed"].data[which] = 0  # assigning to this makes no temporary array
        self._ranges[which] = mapping.Reservation()
        return self._ranges[which].obtain(nbytes)

    def release(self, which: int) -> None:
        if which in self._ranges:
            self._ranges[which].committed = self.committed(which)
            self._ranges[which].release()
            del self._ranges[which]

    def retire(self) -> None:
        """Unmap the tables, and leave the record to a later allocator."""
        for which in list(self._ranges):
            self.release(which)
        taken, self._taken, self.heap = self._taken, [], None
        _spare.extend(taken)
