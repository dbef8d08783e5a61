"""Turn the failure records that kernels write into exceptions."""

import weakref
from typing import Any

from nballoc import system
from nballoc.compiler.language.arrays import OVERFLOW
from nballoc.errors import AllocationError, CorruptionError
from nballoc.kernels import failures
from nballoc.kernels.tables import FAILURE, FAILURE_FIELDS, view

by_serial: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # allocators

_SHORTAGES = {
    failures.LIMIT: "limit",
    failures.FRAGMENTATION: "fragmentation",
    failures.GROWTH_DISABLED: "growth disabled",
    failures.SYSTEM: "system",
}

# A record's two numbers go into the message as {0} and {1}.
_MISUSES = {
    failures.IS_CLOSED: (
        "the allocator is closed: by `close`, by leaving `with`, or because Python dropped it"
    ),
    failures.BAD_SIZE: "a size or dimension must not be negative",
    failures.STALE: (
        "handle {0} names no live piece of this allocator: it is freed, null or foreign"
    ),
    failures.READ_ONLY: "this piece is read-only; use `readonly_view`",
    failures.NO_BYTES: (
        "this call needs the bytes, and they are on a CUDA device; "
        "use `alloc`, and pass the piece to a CUDA library"
    ),
    failures.BAD_VIEW: "a view of {0} bytes does not fit a piece of {1} bytes",
    failures.BAD_ITEMSIZE: (
        "a piece of {1} bytes is not a whole number of {0}-byte items; give a shape"
    ),
    failures.BAD_MARK: (
        "mark {0} is not on this thread's stack: "
        "it is from another thread or arena, or an earlier mark has been released"
    ),
    failures.OVERRUN: "padding: the program wrote past the end of the {0} bytes at offset {1}",
}
_KINDS = {failures.NO_BYTES: TypeError, failures.OVERRUN: CorruptionError}  # or else ValueError


def error_for(cause: int, first: int = 0, second: int = 0, *rest: int) -> Exception:
    if cause in _SHORTAGES:
        largest_gap, limit, live, serial = rest
        error = AllocationError(first, second, largest_gap, limit, _SHORTAGES[cause])
        allocator = by_serial.get(serial)
        return error if allocator is None else error._explained(allocator._explain(error, live))
    if cause == failures.BAD_SIZE and first == OVERFLOW:
        return too_big()
    return _KINDS.get(cause, ValueError)(_MISUSES[cause].format(first, second))


def too_big() -> ValueError:
    return ValueError("the request is too big: its byte count does not fit in 64 bits")


def closed() -> Exception:
    return error_for(failures.IS_CLOSED)


def last_error() -> Exception:
    """The exception for the call that has just failed on this thread."""
    return error_for(*view(system.thread_record(), FAILURE).item()[:FAILURE_FIELDS])


def take_lost_error(heap: Any) -> Exception | None:
    """The first error that Numba has dropped on a `prange` worker, once."""
    pending = heap["pending"]
    failure = pending[:FAILURE_FIELDS].tolist()
    if not failure[0]:
        return None
    pending[0] = 0
    return error_for(*failure)


def describe_lost_error(heap: Any) -> str | None:
    """`take_lost_error`, for when it is too late to raise it."""
    error = take_lost_error(heap)
    if error is None:
        return None
    return f"a prange worker failed, so results may be wrong: {type(error).__name__}: {error}"


class CompiledFailure(Exception):
    """What compiled code raises. Making one gives `last_error()` instead.

    An exception without arguments is the only kind that Numba raises without allocating.
    """

    def __new__(cls, *_: Any) -> Any:
        return last_error()
