"""Operations on a whole heap, for Python to call. Those with a serial give -1 if it is closed."""

from nballoc.compiler.decorators import routine
from nballoc.kernels.alloc.allocate import allocate_slowly
from nballoc.kernels.alloc.deallocate import deallocate
from nballoc.kernels.alloc.references import start_meminfo
from nballoc.kernels.alloc.thread_cache import flush_all_caches
from nballoc.kernels.arena.stacks import empty_stack, free_chunks, freeze_stacks, shrink_stacks
from nballoc.kernels.failures import SYSTEM, fail
from nballoc.kernels.heap.compaction import slide_down
from nballoc.kernels.heap.growth import grow_device
from nballoc.kernels.heap.retention import discard_gaps
from nballoc.kernels.heap.shortage import fail_request
from nballoc.kernels.recording import catch_up
from nballoc.kernels.tables import CLAIMED, WHOLE, Heap, block_at, row_of, set_state, thread_at
from nballoc.kernels.threads import resume, stop, this_thread


@routine
def trim(heap: Heap, serial: int) -> int:
    """Empty the caches and give free pages back. Returns the bytes."""
    stop(heap)
    nbytes = -1
    if serial == heap.serial:
        flush_all_caches(heap)
        if heap.is_arena:
            shrink_stacks(heap)
        nbytes = discard_gaps(heap)
    resume(heap)
    return nbytes


@routine
def compact(heap: Heap, serial: int) -> int:
    stop(heap)
    nbytes = slide_down(heap) if serial == heap.serial else -1
    resume(heap)
    return nbytes


@routine
def reserve(heap: Heap, serial: int, size: int) -> int:
    """Grow the device to `size` aligned bytes. Returns 0 with a failure noted if it cannot."""
    stop(heap)
    outcome = -1
    if serial == heap.serial:
        outcome = grow_device(heap, size) if size <= heap.limit else 0
        if outcome == 0:
            fail_request(heap, size, 0)
            if size <= heap.limit:
                fail(SYSTEM, size, heap.size - heap.allocated)
    resume(heap)
    return outcome


@routine
def expose(heap: Heap, serial: int) -> int:
    """The handle of the piece over the whole device, or 0 with a failure noted."""
    spare = allocate_slowly(heap, this_thread(heap), serial, 0, CLAIMED)
    if spare == 0:
        return 0
    stop(heap)
    if heap.whole == 0 and serial == heap.serial:
        heap.whole, heap.pages.fresh_is_zero = spare, 0
        start_meminfo(heap, row_of(spare), spare, 0)
        set_state(block_at(heap, row_of(spare)), WHOLE)
    handle = heap.whole if serial == heap.serial else -1
    resume(heap)
    if heap.whole != spare:
        deallocate(heap, spare)
    return handle


@routine
def reset_workers(heap: Heap, serial: int) -> int:
    """Empty the stacks of threads that Python did not start, and of threads that have ended."""
    stop(heap)
    outcome = -1
    if serial == heap.serial:
        freeze_stacks(heap)
        free_chunks(heap, heap.threads.orphans, 0)
        heap.threads.orphans, outcome, address = 0, 1, heap.threads.first
        while address != 0:
            if thread_at(address).is_worker:
                empty_stack(heap, thread_at(address))
            address = thread_at(address).next
    resume(heap)
    return outcome


@routine
def set_recording(heap: Heap, address: int, limit: int) -> None:
    """Start a recording into reserved addresses, or with 0 end it."""
    stop(heap)
    freeze_stacks(heap)
    catch_up(heap, True)
    heap.recording, heap.recorder.limit = address, limit
    heap.recorder.used = heap.recorder.room = 0
    resume(heap)


@routine
def cut_recording(heap: Heap) -> int:
    """The offset in a recording that has all earlier entries below it, and all later ones above."""
    stop(heap)
    catch_up(heap, True)
    offset = heap.recorder.used
    resume(heap)
    return offset
