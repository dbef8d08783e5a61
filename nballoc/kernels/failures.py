"""Why a call failed.

A kernel cannot raise, so it writes the cause into a record of the calling thread and returns
0. Python, or the exception that compiled code raises, then reads that record.
"""

from nballoc import system
from nballoc.compiler.decorators import routine
from nballoc.compiler.language.addresses import address_of, move_bytes
from nballoc.compiler.language.atomics import compare_and_swap
from nballoc.kernels.tables import FAILURE_FIELDS, PENDING_OFFSET, Heap, failure_at
from nballoc.system import python_thread_state

LIMIT, FRAGMENTATION, GROWTH_DISABLED, SYSTEM = range(1, 5)  # there was no memory
IS_CLOSED, STALE, READ_ONLY, NO_BYTES = range(5, 9)  # the allocator or piece cannot do that
BAD_SIZE, BAD_VIEW, BAD_ITEMSIZE, BAD_MARK, OVERRUN = range(9, 14)


@routine
def fail(cause: int, requested: int, available: int) -> int:
    """Note a failure of this thread. Returns 0, for the caller to pass on."""
    failure = failure_at(system.thread_record())
    failure.cause, failure.requested, failure.available = cause, requested, available
    return 0


@routine
def remember(heap: Heap) -> None:
    """Keep this thread's failure for `raise_if_failed`, unless one is waiting already."""
    failure = failure_at(system.thread_record())
    pending = failure_at(address_of(heap) + PENDING_OFFSET)
    if pending.cause == 0:
        move_bytes(address_of(pending) + 8, address_of(failure) + 8, 8 * (FAILURE_FIELDS - 1))
        compare_and_swap(pending, "cause", 0, failure.cause)


@routine
def before_raise(heap: Heap, serial: int) -> None:
    """Numba drops an exception that is raised on a `prange` worker, so remember it."""
    if serial == heap.identity and python_thread_state() == 0:
        remember(heap)
