"""The memory behind one allocator: its heap record, its tables and its device.

They go in three steps. `close` frees all but the arrays. The device goes when the last array
has died. The tables and the heap record go when the allocator object has died as well.
Until then a new pool may take a dead pool's storage over, with the arrays that are still in it.

Ctrl-C can arrive anywhere, even in a finalizer. So `lingering` lists each storage from before it
holds anything until after it holds nothing, and `let_go` may be repeated until it gets through.
"""

import ctypes
import itertools
import weakref
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from nballoc._locks import Mutex
from nballoc.allocators import lingering
from nballoc.allocators.process import prepare_process
from nballoc.allocators.records import HeapRecord
from nballoc.compiler.building.linking import link_feature
from nballoc.compiler.runtime.numpy_handler import unhooked
from nballoc.devices.base import Device, Region
from nballoc.devices.host import PoolDevice
from nballoc.errors import AllocationError
from nballoc.kernels import tables
from nballoc.kernels.admin import inheritance, lifecycle, maintenance
from nballoc.kernels.heap import growth, rows
from nballoc.kernels.tables import BLOCK, HALF_BYTES, PROCESS_TABLE
from nballoc.system import mapping
from nballoc.units import INT64_MAX

# A heap is passed on only while that, and closing it, take little time.
_MOST_INHERITED, _MOST_ROWS = 2048, 65536

_serials = itertools.count(1)


class Storage:
    """`heap` is the heap record, as a structured scalar that writes through."""

    address: int
    heap: Any

    def __init__(self, owner: object, device: Device) -> None:
        self.device = device
        self.is_pool = isinstance(device, PoolDevice)
        self.serial = next(_serials)
        self.region: Region | None = None
        self.owner: Callable[[], object] = weakref.ref(owner)  # the allocator object
        self.is_abandoned = False  # it has been closed after the death of that
        self.has_arrays: Callable[[], object] = lambda: None  # for an arena, which counts none
        self.mutex = Mutex()
        self._inherited = 0  # how many blocks
        self._shed_below = 0  # allocated bytes at which the tables give up their unused pages
        self._record = HeapRecord()
        lingering.enrol(self)

    def open(self, limit: int | None, alignment: int, settings: dict[str, int]) -> None:
        try:
            self._record.obtain()
            self.address, self.heap = self._record.address, self._record.heap
            self.region = region = self.device._lend(self, limit, alignment)
            self._record.describe(
                region, alignment, region.has_bytes and "is_arena" not in settings
            )
            if not rows.grow_tables(self.address):
                raise OSError("cannot commit the first rows of the tables")
            self._configure(region, settings)
            if not growth.grow_device(self.address, region.size):
                raise OSError("cannot commit the tables for the device")
        except BaseException as error:
            nbytes = 0 if self.region else limit or 0
            self.owner = lambda: None  # a traceback may keep the allocator object for long
            self.let_go()
            if isinstance(error, OSError):
                refusal = AllocationError(nbytes, 0, 0, limit or 0, "system")
                raise refusal._explained(mapping.explain_refusal(nbytes)) from error
            raise

    def _configure(self, region: Region, settings: dict[str, int]) -> None:
        """Set what may differ between the pools that have one heap in turn, and open the heap."""
        defaults = {
            "limit": region.limit,
            "largest_request": min(region.limit, region.largest_request),
            "pages.may_be_huge": mapping.wants_huge_pages(),
            "threads.gates_open": PROCESS_TABLE["has_barrier"][0] and not settings.get("debug"),
            "slabs.least_alignment": self.heap["mask"] + 1,
            "retention.allowance": INT64_MAX,
        }
        self._record.set(defaults | settings | {"identity": self.serial, "serial": self.serial})

    def pass_on(
        self, owner: object, limit: int | None, alignment: int, settings: dict[str, int]
    ) -> bool:
        """Serve a new pool, if this is a dead pool's storage that suits it."""
        region = self.region
        if not self.is_abandoned or region is None or self.heap["mask"] != alignment - 1:
            return False
        if settings["debug"] or region.span < PoolDevice.span_for(limit) // 2:
            return False
        self.owner, self.is_abandoned, self.serial = weakref.ref(owner), False, next(_serials)
        lingering.remove(self)
        self.region = PoolDevice.region_for(region.address, region.span, limit, alignment)
        self._inherited = inheritance.inherit_blocks(self.address)
        self._configure(self.region, settings)
        return True

    def is_inherited(self, offset: int) -> bool:
        return bool(self._inherited and inheritance.is_inherited(self.address, offset))

    def start_recording(self) -> None:
        link_feature("recording")
        room = min(mapping.machine_memory() // 2, mapping.fair_share())
        maintenance.set_recording(self.address, self._record.reserve(tables.RECORDING, room), room)

    def stop_recording(self) -> None:
        if self.heap["recording"]:
            maintenance.set_recording(self.address, 0, 0)
        self._record.release(tables.RECORDING)

    def block(self, handle: int) -> Any:
        """A copy of the row of a handle that is, or once was, live, as a structured scalar."""
        offset = (handle & tables.ROW_MASK) * HALF_BYTES
        halves = (int(self.heap[table]) + offset for table in ("extents", "links"))
        return np.frombuffer(b"".join(ctypes.string_at(at, HALF_BYTES) for at in halves), BLOCK)[0]

    def close(self) -> None:
        try:
            lifecycle.close(self.address, self.serial)
        finally:  # that call can be long, so Ctrl-C is likely to arrive during it
            if self.heap["serial"] != self.serial:
                lingering.add(self)
        self.let_go()

    def let_go(self) -> None:
        """Unmap what can be unmapped by now."""
        self.mutex.run_if_free(self._let_go)

    def _let_go(self) -> None:
        if self.owner() is None and not self.is_abandoned:
            self._abandon()
        if self.region is not None and not self._vacate():
            lingering.move_to_back(self)
            return
        self.device._take_back(self, self._record.committed(tables.DEVICE))
        lingering.remove(self)
        if self.is_abandoned:
            self._record.retire()
            lingering.forget(self)

    def _abandon(self) -> None:
        lingering.add(self)
        if self.region is not None and self.heap["identity"]:  # it has been open
            lifecycle.close(self.address, self.serial)
            is_small = self._inherited < _MOST_INHERITED and self.heap["row_count"] < _MOST_ROWS
            if self.is_pool and is_small and not self.heap["debug"]:
                lingering.offer_for_reuse(self)
            elif self.is_pool:
                self._shed_below = INT64_MAX
        self.is_abandoned = True

    def _vacate(self) -> bool:
        """Give up the region, unless it is still in use."""
        if self.heap["serial"] == self.serial:  # it has been passed on meanwhile
            return False
        if self.has_arrays() or not (self.heap["is_arena"] or self._is_idle()):
            self._shed()
        elif lifecycle.vacate(self.address):
            self.region = None
        return self.region is None

    def _shed(self) -> None:
        """It reads every row, so it waits each time until half of the bytes have gone."""
        if (allocated := int(self.heap["allocated"])) < self._shed_below:
            self._shed_below = allocated // 2
            rows.discard_spare_rows(self.address)

    def _is_idle(self) -> bool:
        return not self.heap["allocated"] and bool(lifecycle.is_idle(self.address))


@unhooked
def storage_for(
    owner: object, device: Device, limit: int | None, alignment: int, settings: dict[str, int]
) -> Storage:
    prepare_process()
    for setting in filter(settings.get, settings):
        link_feature(setting)
    lingering.reap_some()
    for dead in lingering.reusable() if isinstance(device, PoolDevice) else ():
        if dead.mutex.run_if_free(dead.pass_on, owner, limit, alignment, settings):
            return cast(Storage, dead)
    storage = Storage(owner, device)
    storage.open(limit, alignment, settings)
    return storage
