"""Arrays that are known only by their address, as NumPy's are.

The size that NumPy passes when it frees is unreliable. The heap's directory has the row of each
array, so there is no header in front of the data for an underrun to damage.
"""

from nballoc import system
from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.language.addresses import move_bytes
from nballoc.compiler.language.atomics import atomic_load
from nballoc.compiler.language.intrinsics import below, unlikely
from nballoc.hooks.observer import observer, tell
from nballoc.kernels.alloc.deallocate import deallocate
from nballoc.kernels.alloc.resizing import resize
from nballoc.kernels.alloc.slabs import bytes_of, handle_at, start_of
from nballoc.kernels.alloc.watchers import meter
from nballoc.kernels.heap.directory import STRETCH, enter_row, find_row, forget_row
from nballoc.kernels.tables import SECTION, Heap, heap_at, process, row_of
from nballoc.units import INT64_MAX


@kernel
def _count(heap: Heap, address: int, handle: int, nbytes: int) -> None:
    tell(observer().numpy_made, address, nbytes)
    if unlikely(heap.is_metered != 0):
        meter(heap, bytes_of(heap, handle))


@kernel
def _uncount(heap: Heap, address: int, nbytes: int) -> None:
    tell(observer().gone, address, 0)
    if unlikely(heap.is_metered != 0):
        meter(heap, -nbytes)


@kernel
def _handle_of(heap: Heap, address: int) -> int:
    return handle_at(heap, find_row(heap, address - heap.base), address - heap.base)


@kernel
def publish(heap: Heap, handle: int, nbytes: int) -> int:
    """The address of a new array, entered in the directory; or 0 if there is no array."""
    if unlikely(handle == 0):
        return 0
    offset = start_of(heap, handle)
    if unlikely(not enter_row(heap, offset, nbytes, row_of(handle))):
        deallocate(heap, handle)
        return 0
    _count(heap, heap.base + offset, handle, nbytes)
    return heap.base + offset


@kernel
def retract(heap: Heap, address: int) -> None:
    """Deallocate a published array."""
    handle = _handle_of(heap, address)
    forget_row(heap, address - heap.base)
    _uncount(heap, address, bytes_of(heap, handle))
    deallocate(heap, handle)


@routine
def heap_holding(address: int) -> int:
    """The heap of an array, or 0 for the system's. One heap's device may be another's array."""
    found, least, each = 0, INT64_MAX, atomic_load(process(), "heaps")
    while each != 0:
        heap = heap_at(each)
        if heap.directory and below(address - heap.base, heap.size):
            rank = 2 * heap.size + (heap.page_map != 0)
            if rank < least:
                found, least = each, rank
        each = heap.next_heap
    return found


@kernel
def resize_in_place(heap: Heap, serial: int, address: int, nbytes: int) -> bool:
    handle, offset = _handle_of(heap, address), address - heap.base
    before = bytes_of(heap, handle)
    if handle > 0 and nbytes < STRETCH <= before:
        # List it as small first, since a large array may then start in the same stretch.
        if not enter_row(heap, offset, nbytes, row_of(handle)):
            return False
        forget_row(heap, offset)
    if not (nbytes <= before if handle < 0 else resize(heap, serial, row_of(handle), nbytes) != 0):
        return False
    _uncount(heap, address, before)
    _count(heap, address, handle, nbytes)
    return True


@kernel
def move_out(heap: Heap, address: int, target: int, most: int) -> None:
    """Copy an array and deallocate it. It gives up its pages on the way, never resident twice."""
    source, nbytes = address, min(most, bytes_of(heap, _handle_of(heap, address)))
    while nbytes > 0:
        step = min(nbytes, SECTION - (source & (SECTION - 1)))
        move_bytes(target, source, step)
        if step == SECTION and heap.retention.adaptive:
            system.discard(source, step)
        target, source, nbytes = target + step, source + step, nbytes - step
    retract(heap, address)
