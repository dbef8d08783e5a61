"""The memory behind one allocator: its heap record, its tables and its device.

They go in three steps. `close` frees all but the arrays. The device goes when the last array
has died. The tables and the heap record go when the allocator object has died as well.
Until then a new pool may take a dead pool's storage over, with the arrays that are still in it.
"""

import gc
import itertools
import os
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np

from nballoc import system
from nballoc._interrupts import deferring_ctrl_c
from nballoc._locks import Turn
from nballoc.allocators import lingering
from nballoc.compiler.assumptions import Assumption, require
from nballoc.compiler.decorators import compile_lock, link
from nballoc.compiler.numpy_handler import unhooked
from nballoc.devices.base import Device, Region
from nballoc.devices.host import PoolDevice
from nballoc.errors import AllocationError
from nballoc.kernels import tables
from nballoc.kernels.admin import inheritance, lifecycle, maintenance, statistics
from nballoc.kernels.alloc import references
from nballoc.kernels.heap import directory, growth, rows
from nballoc.kernels.tables import BLOCK, HEAP, PROCESS_TABLE, THREAD, view
from nballoc.system import mapping
from nballoc.units import INT64_MAX

_KEPT_BYTES = tables.CACHE_LINE  # the fields of a heap record that outlive an allocator
# A heap is passed on only while that, and closing it, take little time.
_MOST_INHERITED, _MOST_ROWS = 2048, 65536

_serials = itertools.count(1)
_spare_heaps: list[int] = []
_is_prepared = False


class Storage:
    """`heap` is the heap record, as a structured scalar that writes through."""

    def __init__(self, device: Device, limit: int | None, alignment: int, **settings: int) -> None:
        self.device = device
        self.is_pool = isinstance(device, PoolDevice)
        self.serial = next(_serials)
        self.region: Region | None = None
        self.is_owned = True  # the allocator object is alive
        self.has_arrays: Callable[[], object] = lambda: None  # for an arena, which counts none
        self.turn = Turn()
        self._inherited = 0  # how many blocks
        self._tables: dict[int, int] = {}  # the address of each range but the device
        self.address = 0
        try:
            self.region = device._lend(limit, alignment)
            self._build_heap(self.region, alignment, settings)
        except BaseException as error:
            self._return_device()
            self._return_tables()
            if isinstance(error, OSError):
                nbytes = 0 if self.address else limit or 0
                refusal = AllocationError(nbytes, 0, 0, limit or 0, "system")
                raise refusal._explained(mapping.explain_refusal(nbytes)) from error
            raise

    def _build_heap(self, region: Region, alignment: int, settings: dict[str, int]) -> None:
        row_bytes = min(mapping.machine_memory() // 2, mapping.fair_share() // 8)
        row_limit = min(row_bytes // BLOCK.itemsize, tables.ROW_MASK)
        lengths = {
            "blocks": row_bytes,
            "meminfos": row_bytes,
            "page_map": region.owns_pages * 8 * (region.span // tables.PAGE // 64 + 2),
            "sections": region.is_sparse * (region.span // tables.SECTION + 1),
            "directory": (region.has_bytes and not settings.get("is_arena"))
            * (region.span // directory.STRETCH + 1)
            * directory.ENTRY_BYTES,
        }
        self._start_heap(
            **{
                name: self._reserve(tables.RANGES.index(name), nbytes)
                for name, nbytes in lengths.items()
                if nbytes
            },
            base=region.address,
            span=region.span,
            has_bytes=region.has_bytes,
            mask=alignment - 1,
            shift=alignment.bit_length() - 1,
            row_count=1,
            row_limit=row_limit,
            row_salt=int.from_bytes(os.urandom(7)),
            clean_from=0 if region.owns_pages else INT64_MAX,
            fresh_is_zero=region.owns_pages,
            nrt_free=references.on_last_reference.link(),
        )
        self.heap["committed"][tables.DEVICE] = region.committed
        self._configure(region, settings)
        if not (rows.grow_tables(self.address) and growth.grow_device(self.address, region.size)):
            raise OSError("cannot commit the first rows of the block table")
        self.heap["identity"] = self.heap["serial"] = self.serial

    def _configure(self, region: Region, settings: dict[str, int]) -> None:
        """Set what may differ between the pools that have one heap in turn."""
        defaults = {
            "limit": region.limit,
            "largest_request": min(region.limit, region.largest_request),
            "huge_pages": mapping.wants_huge_pages(),
            "gates_open": PROCESS_TABLE["has_barrier"][0] and not settings.get("debug"),
            "least_alignment": self.heap["mask"] + 1,
            "allowance": INT64_MAX,
        }
        for name, value in (defaults | settings).items():
            self.heap[name] = value

    def pass_on(self, limit: int | None, alignment: int, settings: dict[str, int]) -> bool:
        """Serve a new pool, if this is a dead pool's storage that suits it."""
        region = self.region
        if self.is_owned or region is None or self.heap["mask"] != alignment - 1:
            return False
        if settings["debug"] or region.span < PoolDevice.span_for(limit) // 2:
            return False
        lingering.remove(self)
        self.is_owned, self.serial = True, next(_serials)
        self.region = PoolDevice.region_for(region.address, region.span, limit, alignment)
        self._inherited = inheritance.inherit_blocks(self.address)
        self._configure(self.region, settings)
        self.heap["identity"] = self.heap["serial"] = self.serial
        return True

    def is_inherited(self, offset: int) -> bool:
        return bool(self._inherited and inheritance.is_inherited(self.address, offset))

    def _start_heap(self, **fields: Any) -> None:
        try:
            address = _spare_heaps.pop()
        except IndexError:
            address = mapping.zeroed(tables.HEADER_BYTES)
            lifecycle.enlist(address)
        view(address, np.dtype(np.uint8), HEAP.itemsize + THREAD.itemsize)[_KEPT_BYTES:] = 0
        self.heap, self.address = view(address, HEAP)[0], address
        for name, value in {**fields, "nrt_opaque": self.address}.items():
            self.heap[name] = value

    def _reserve(self, table: int, nbytes: int) -> int:
        self._tables[table] = address = mapping.reserve(nbytes)
        return address

    def _release(self, table: int) -> None:
        address = self._tables.pop(table)
        mapping.release(address, self._take_committed(table))

    def _take_committed(self, which: int) -> int:
        if not self.address:
            return 0
        committed = self.heap["committed"].data
        nbytes, committed[which] = committed[which], 0
        return int(nbytes)

    def start_recording(self) -> None:
        room = min(mapping.machine_memory() // 2, mapping.fair_share())
        maintenance.set_recording(self.address, self._reserve(tables.RECORDING, room), room)

    def stop_recording(self) -> None:
        if tables.RECORDING in self._tables:
            maintenance.set_recording(self.address, 0, 0)
            self._release(tables.RECORDING)

    def block(self, handle: int) -> Any:
        """The row of a handle that is, or once was, live, as a structured scalar."""
        address = int(self.heap["blocks"]) + (handle & tables.ROW_MASK) * BLOCK.itemsize
        return view(address, BLOCK)[0]

    def close(self) -> None:
        try:
            lifecycle.close(self.address, self.serial)
        finally:  # that call can be long, so Ctrl-C is likely to arrive during it
            if self.heap["serial"] != self.serial:
                lingering.add(self)
        self.let_go()

    def abandon(self) -> None:
        lifecycle.close(self.address, self.serial)
        is_small = self._inherited < _MOST_INHERITED and self.heap["row_count"] < _MOST_ROWS
        lingering.add(self)
        self.is_owned = False
        if self.is_pool and is_small and not self.heap["debug"]:
            lingering.bequeath(self)
        self.let_go()

    def _return_device(self) -> None:
        region, self.region = self.region, None
        if region is not None and (not self.address or lifecycle.vacate(self.address)):
            committed = max(region.committed, self._take_committed(tables.DEVICE))
            self.device._close_region(region._replace(committed=committed))

    def _return_tables(self) -> None:
        reserved = list(self._tables)
        for table in reserved:
            self._release(table)
        if reserved and self.address:
            _spare_heaps.append(self.address)

    def let_go(self) -> None:
        """Unmap what can be unmapped by now."""
        self.turn.run_unless_taken(self._let_go)

    def _let_go(self) -> None:
        if self.region is not None:
            if self.heap["serial"] == self.serial:  # it has been passed on meanwhile
                return
            if self.has_arrays() or not (self.heap["is_arena"] or self._is_idle()):
                lingering.move_to_back(self)
                return
            self._return_device()
        lingering.remove(self)
        if not self.is_owned:
            self._return_tables()

    def _is_idle(self) -> bool:
        return not self.heap["allocated"] and bool(lifecycle.is_idle(self.address))


@unhooked
def storage_for(device: Device, limit: int | None, alignment: int, **settings: int) -> Storage:
    prepare_process()
    lingering.reap_some()
    for estate in lingering.estates() if isinstance(device, PoolDevice) else ():
        if estate.turn.run_unless_taken(partial(estate.pass_on, limit, alignment, settings)):
            return cast(Storage, estate)
    return Storage(device, limit, alignment, **settings)


def prepare_process() -> None:
    global _is_prepared
    if not _is_prepared:
        system.require_support()
        require(Assumption.MEMINFO)
        # A finalizer must never compile.
        link(lifecycle.close, lifecycle.is_idle, lifecycle.vacate, system.decommit)
        system.order_accesses.call()
        link(statistics.count_blocks)  # wanted most when there is no memory left to compile it
        fork_handlers = lifecycle.before_fork, lifecycle.after_fork, lifecycle.after_fork_in_child
        with deferring_ctrl_c(), compile_lock:  # a second set of fork handlers would deadlock
            if not _is_prepared:
                system.at_thread_exit(lifecycle.on_thread_exit.link())
                PROCESS_TABLE["has_barrier"] = system.enable_barrier()
                system.at_fork(*(handler.link() for handler in fork_handlers))
                gc.callbacks.append(lingering.reap_after_collection)
                _is_prepared = True
