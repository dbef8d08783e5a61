"""Say why a request could not be served."""

from nballoc import system
from nballoc.compiler.decorators import kernel, routine
from nballoc.kernels.events import FAILURE, post_event
from nballoc.kernels.failures import FRAGMENTATION, GROWTH_DISABLED, LIMIT, SYSTEM, fail
from nballoc.kernels.heap.growth import fits_cap, gap_at_end, live_bytes
from nballoc.kernels.heap.search import largest_gap
from nballoc.kernels.tables import Heap, aligned, failure_at


@kernel
def _shortage(heap: Heap, nbytes: int) -> int:
    has_limit = heap.growth.is_capped or not heap.sections
    if nbytes > heap.limit:
        return LIMIT if has_limit else SYSTEM
    size = aligned(heap, nbytes)
    if not fits_cap(heap, size):
        return LIMIT if has_limit else FRAGMENTATION
    if nbytes > heap.largest_request or size <= largest_gap(heap):
        return SYSTEM
    if size <= gap_at_end(heap) + heap.growth.span - heap.size:
        return SYSTEM if heap.growth.is_allowed else GROWTH_DISABLED
    return FRAGMENTATION


@routine
def fail_request(heap: Heap, nbytes: int, is_tentative: int) -> int:
    """Note why no gap could be had. Call it under the lock. Returns 0."""
    if not is_tentative:
        heap.failures += 1
        post_event(heap, FAILURE, nbytes)
    failure = failure_at(system.thread_record())
    failure.largest_gap, failure.limit = largest_gap(heap), heap.limit
    failure.live, failure.serial = live_bytes(heap), heap.serial
    available = heap.limit - live_bytes(heap) if heap.sections else heap.size - heap.allocated
    return fail(_shortage(heap, nbytes), nbytes, available)
