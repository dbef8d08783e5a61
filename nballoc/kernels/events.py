"""The queue in which a heap leaves events for Python's listeners."""

from nballoc.compiler.decorators import routine
from nballoc.compiler.language.addresses import address_of, words_at
from nballoc.compiler.language.atomics import atomic_load, atomic_store
from nballoc.compiler.language.wrapping import wrapping_add
from nballoc.kernels.tables import QUEUE_LENGTH, QUEUE_OFFSET, Heap, process

EVENTS = ("grow", "trim", "failure")
GROW, TRIM, FAILURE = range(len(EVENTS))


@routine
def post_event(heap: Heap, event: int, nbytes: int) -> None:
    """Queue an event under the lock, if anyone listens. In a full queue only the bytes add up."""
    if not process().listening:
        return
    if heap.events.queued - atomic_load(heap.events, "delivered") == QUEUE_LENGTH:
        heap.events.overflow[event] = wrapping_add(heap.events.overflow[event], nbytes)
        return
    slot = words_at(address_of(heap) + QUEUE_OFFSET + 16 * (heap.events.queued % QUEUE_LENGTH), 2)
    slot[0], slot[1] = event, nbytes
    atomic_store(heap.events, "queued", heap.events.queued + 1)
