"""Operations on a whole heap, for Python to call. Those with a serial give -1 if it is closed."""

from nballoc.kernels.allocation import give_back_rarely, take_locked
from nballoc.kernels.compaction import slide_down
from nballoc.kernels.compiler import routine
from nballoc.kernels.failures import SYSTEM, fail, fail_request
from nballoc.kernels.growth import grow_device
from nballoc.kernels.log import catch_up
from nballoc.kernels.pins import start_pin
from nballoc.kernels.placement import empty_caches
from nballoc.kernels.retention import discard_gaps
from nballoc.kernels.stacks import empty_stack, freeze_stacks, release_chunks, shrink_stacks
from nballoc.kernels.tables import (
    SEIZED,
    WHOLE,
    Heap,
    block_at,
    row_of,
    set_state,
    thread_at,
)
from nballoc.kernels.threads import resume, stop, this_thread


@routine
def trim(heap: Heap, serial: int) -> int:
    """Empty the caches and give free pages back. Returns the bytes."""
    stop(heap)
    nbytes = -1
    if serial == heap.serial:
        empty_caches(heap)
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
                fail(SYSTEM, size, heap.size - heap.taken)
    resume(heap)
    return outcome


@routine
def expose(heap: Heap, serial: int) -> int:
    """The handle of the piece over the whole device, or 0 with a failure noted."""
    spare = take_locked(heap, this_thread(heap), serial, 0, SEIZED)
    if spare == 0:
        return 0
    stop(heap)
    if heap.whole == 0 and serial == heap.serial:
        heap.whole, heap.fresh_is_zero = spare, 0
        start_pin(heap, row_of(spare), spare, 0)
        set_state(block_at(heap, row_of(spare)), WHOLE)
    else:
        give_back_rarely(heap, row_of(spare))
    handle = heap.whole if serial == heap.serial else -1
    resume(heap)
    return handle


@routine
def reset_workers(heap: Heap, serial: int) -> int:
    """Empty the stacks of threads that Python did not start, and of threads that have ended."""
    stop(heap)
    outcome = -1
    if serial == heap.serial:
        freeze_stacks(heap)
        release_chunks(heap, heap.orphans, 0)
        heap.orphans, outcome, address = 0, 1, heap.threads
        while address != 0:
            if thread_at(address).is_worker:
                empty_stack(heap, thread_at(address))
            address = thread_at(address).next
    resume(heap)
    return outcome


@routine
def set_log(heap: Heap, address: int, limit: int) -> None:
    """Start a recording into reserved addresses, or with 0 end it."""
    stop(heap)
    freeze_stacks(heap)
    catch_up(heap, True)
    heap.log, heap.log_limit = address, limit
    heap.log_used = heap.log_room = 0
    resume(heap)


@routine
def cut_log(heap: Heap) -> int:
    """The offset in the log that has all earlier entries below it, and all later ones above."""
    stop(heap)
    catch_up(heap, True)
    offset = heap.log_used
    resume(heap)
    return offset
