"""Arrays on a block. Its meminfo counts them, and the last one to die deallocates it."""

from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.language.addresses import address_of, fill_bytes
from nballoc.compiler.language.intrinsics import likely, unlikely
from nballoc.kernels import tables
from nballoc.kernels.alloc.allocate import COUNTED, ZEROED, allocate, allocate_slowly
from nballoc.kernels.alloc.deallocate import deallocate
from nballoc.kernels.alloc.slabs import HEADER, bytes_of, start_of
from nballoc.kernels.alloc.watchers import meter, untrace
from nballoc.kernels.heap.zeroing import zero_bytes
from nballoc.kernels.tables import Heap, MemInfo, Row, block_at, meminfo_at, meminfo_from, row_of
from nballoc.kernels.threads import this_thread

# Up to here it is cheaper to zero a block than to ask whether its pages are fresh.
_ALWAYS_FILL = 32 << 10

TRACED, METERED = 1, 2  # the watchers of an array, which must hear of its end


@kernel
def start_meminfo(heap: Heap, row: Row, handle: int, nbytes: int) -> MemInfo:
    """A meminfo with one reference."""
    meminfo, data = meminfo_at(heap, row), heap.base + block_at(heap, row).offset
    if unlikely(meminfo.data != data):  # a block from the cache has usually been an array before
        meminfo.data, meminfo.allocator = data, address_of(heap) + tables.NRT_OFFSET
    meminfo.refcount, meminfo.size, meminfo.handle = 1, nbytes, handle
    return meminfo


@kernel
def _start_packed_meminfo(heap: Heap, handle: int, nbytes: int) -> MemInfo:
    address = heap.base + start_of(heap, handle)
    meminfo = meminfo_from(address)
    meminfo.refcount, meminfo.size, meminfo.handle = 1, nbytes, handle
    meminfo.dtor = meminfo.watchers = 0
    meminfo.data, meminfo.allocator = address + HEADER, address_of(heap) + tables.NRT_OFFSET
    return meminfo


@routine
def _start_any_meminfo(heap: Heap, handle: int, nbytes: int) -> int:
    if handle < 0:
        meminfo = _start_packed_meminfo(heap, handle, nbytes)
    else:
        meminfo = start_meminfo(heap, row_of(handle), handle, nbytes)
    if heap.is_metered:
        meminfo.watchers = METERED
        meter(heap, bytes_of(heap, handle))
    return address_of(meminfo)


@routine
def _tell_watchers(heap: Heap, meminfo: MemInfo) -> None:
    if meminfo.watchers & TRACED:
        untrace(meminfo.data)
    if (meminfo.watchers & METERED) and heap.is_metered:
        meter(heap, -bytes_of(heap, meminfo.handle))
    meminfo.watchers = 0


@routine
def on_last_reference(meminfo: MemInfo, heap: Heap) -> None:
    """Numba calls this, on any thread, with or without the GIL."""
    meminfo.dtor = 0  # a profile may have set one
    if unlikely(meminfo.watchers != 0):
        _tell_watchers(heap, meminfo)
    deallocate(heap, meminfo.handle)


@routine
def allocate_zeroed(heap: Heap, serial: int, nbytes: int, use: int) -> int:
    """`allocate`, with the bytes set to zero. Pages that are known to be fresh stay untouched."""
    small = nbytes <= _ALWAYS_FILL
    if small:
        handle = allocate(heap, serial, nbytes, use)
    else:
        handle = allocate_slowly(heap, this_thread(heap), serial, nbytes, use | ZEROED)
    if handle != 0:
        address = (
            heap.base + start_of(heap, handle) + HEADER * (handle < 0 and (use & COUNTED) != 0)
        )
        if small:
            fill_bytes(address, 0, nbytes)
        else:
            zero_bytes(heap, address, min(nbytes, block_at(heap, row_of(handle)).dirty_bytes))
    return handle


@kernel
def new_array(heap: Heap, serial: int, nbytes: int, flags: int) -> int:
    """The address of a meminfo that holds one reference, or 0 with a failure noted."""
    use = tables.ARRAY | COUNTED | (flags & ~ZEROED)
    if flags & ZEROED:
        handle = allocate_zeroed(heap, serial, nbytes, use)
    else:
        handle = allocate(heap, serial, nbytes, use)
    if likely((handle > 0) & (heap.is_metered == 0)):
        return address_of(start_meminfo(heap, row_of(handle), handle, nbytes))
    return _start_any_meminfo(heap, handle, nbytes) if handle != 0 else 0
