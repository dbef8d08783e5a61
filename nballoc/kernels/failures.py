"""Why a call failed.

A kernel cannot raise, so it writes the cause into a record of the calling thread and returns
0. Python, or the exception that compiled code raises, then reads that record.
"""

from nballoc.kernels import system
from nballoc.kernels.compiler import kernel, routine
from nballoc.kernels.growth import gap_at_end
from nballoc.kernels.intrinsics import address_of, compare_and_swap
from nballoc.kernels.journal import FAILURE, report
from nballoc.kernels.libc import python_thread_state
from nballoc.kernels.search import largest_gap
from nballoc.kernels.tables import PENDING_OFFSET, Heap, aligned, failure_at

(
    LIMIT,
    FRAGMENTATION,
    GROWTH_DISABLED,
    SYSTEM,
    IS_CLOSED,
    BAD_SIZE,
    STALE,
    READ_ONLY,
    NO_BYTES,
    BAD_VIEW,
    BAD_ITEMSIZE,
    BAD_MARK,
    OVERRUN,
) = range(1, 14)

# What a computation of a byte count gives in place of one.
NEGATIVE = -1
OVERFLOW = -(2**63)


@routine
def fail(cause: int, requested: int, available: int) -> int:
    """Note a failure of this thread. Returns 0, for the caller to pass on."""
    failure = failure_at(system.thread_failure())
    failure.cause, failure.requested, failure.available = cause, requested, available
    return 0


@kernel
def _shortage(heap: Heap, nbytes: int) -> int:
    if nbytes > heap.limit:
        return LIMIT
    size, room = aligned(heap, nbytes), heap.limit - heap.size
    if nbytes > heap.largest_request or size <= largest_gap(heap):
        return SYSTEM
    if size <= gap_at_end(heap) + room:
        return SYSTEM if heap.may_grow else GROWTH_DISABLED
    return FRAGMENTATION if size <= heap.limit - heap.taken else LIMIT


@routine
def fail_request(heap: Heap, nbytes: int, is_tentative: int) -> int:
    """Note why no gap could be had. Call it under the lock. Returns 0."""
    if not is_tentative:
        heap.failures += 1
        report(heap, FAILURE, nbytes)
    failure = failure_at(system.thread_failure())
    failure.largest_gap, failure.limit = largest_gap(heap), heap.limit
    return fail(_shortage(heap, nbytes), nbytes, heap.size - heap.taken)


@routine
def remember(heap: Heap) -> None:
    """Keep this thread's failure for `raise_if_failed`, unless one is waiting already."""
    failure = failure_at(system.thread_failure())
    pending = failure_at(address_of(heap) + PENDING_OFFSET)
    if pending.cause == 0:
        pending.requested, pending.available = failure.requested, failure.available
        pending.largest_gap, pending.limit = failure.largest_gap, failure.limit
        compare_and_swap(pending, "cause", 0, failure.cause)


@routine
def before_raise(heap: Heap, serial: int) -> None:
    """Numba drops an exception that is raised on a `prange` worker, so remember it."""
    if serial == heap.identity and python_thread_state() == 0:
        remember(heap)
