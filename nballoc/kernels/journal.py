"""What a heap writes down for Python, under its lock: events for listeners, and a recording."""

from nballoc.kernels import system
from nballoc.kernels.compiler import kernel, routine
from nballoc.kernels.intrinsics import address_of, atomic_load, atomic_store, likely, words_at
from nballoc.kernels.tables import QUEUE_LENGTH, QUEUE_OFFSET, Heap, Thread, process

EVENTS = ("grow", "trim", "failure")
GROW, TRIM, FAILURE = range(len(EVENTS))

# The key of an arena's entry is its thread's record and a depth in marks.
DEPTH_BITS = 20

_LOG_STEP = 2 << 20


@routine
def report(heap: Heap, event: int, nbytes: int) -> None:
    """Queue an event, if anyone listens. When the queue is full, only the bytes add up."""
    if not process().listening:
        return
    if heap.queued - atomic_load(heap, "delivered") == QUEUE_LENGTH:
        heap.overflow[event] += nbytes
        return
    slot = words_at(address_of(heap) + QUEUE_OFFSET + 16 * (heap.queued % QUEUE_LENGTH), 2)
    slot[0], slot[1] = event, nbytes
    atomic_store(heap, "queued", heap.queued + 1)


@routine
def _grow_log(heap: Heap) -> int:
    if heap.log_room + _LOG_STEP > heap.log_limit or not system.commit(
        heap.log + heap.log_room, _LOG_STEP
    ):
        heap.log_limit = 0  # so that Python knows, and no later entry follows the hole
        return 0
    heap.log_room += _LOG_STEP
    return 1


@kernel
def note(heap: Heap, key: int, nbytes: int) -> None:
    """Record an allocation of `nbytes`, or a free of `~nbytes`, if a recording is on."""
    if likely(heap.log == 0):
        return
    used = heap.log_used
    if likely(used < heap.log_room) or _grow_log(heap):
        entry = words_at(heap.log + used, 2)
        entry[0], entry[1] = key, nbytes
        atomic_store(heap, "log_used", used + 16)


@kernel
def stack_key(thread: Thread) -> int:
    return address_of(thread) >> 4 << DEPTH_BITS | min(thread.mark_count, (1 << DEPTH_BITS) - 1)
