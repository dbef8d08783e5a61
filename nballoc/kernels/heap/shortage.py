"""Why no gap could be had."""

from nballoc import system
from nballoc.compiler.decorators import kernel, routine
from nballoc.kernels import events
from nballoc.kernels.events import post_event
from nballoc.kernels.failures import FRAGMENTATION, GROWTH_DISABLED, LIMIT, SYSTEM, fail
from nballoc.kernels.heap.growth import gap_at_end
from nballoc.kernels.heap.search import largest_gap
from nballoc.kernels.tables import Heap, aligned, failure_at


@kernel
def _shortage(heap: Heap, nbytes: int) -> int:
    if nbytes > heap.limit:
        return LIMIT
    size, room = aligned(heap, nbytes), heap.limit - heap.size
    if nbytes > heap.largest_request or size <= largest_gap(heap):
        return SYSTEM
    if size <= gap_at_end(heap) + room:
        return SYSTEM if heap.may_grow else GROWTH_DISABLED
    return FRAGMENTATION if size <= heap.limit - heap.allocated else LIMIT


@routine
def fail_request(heap: Heap, nbytes: int, is_tentative: int) -> int:
    """Note why no gap could be had. Call it under the lock. Returns 0."""
    if not is_tentative:
        heap.failures += 1
        post_event(heap, events.FAILURE, nbytes)
    failure = failure_at(system.thread_record())
    failure.largest_gap, failure.limit = largest_gap(heap), heap.limit
    return fail(_shortage(heap, nbytes), nbytes, heap.size - heap.allocated)
