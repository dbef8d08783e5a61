"""The exceptions that nballoc raises."""

from typing import Any, Self

from nballoc.units import format_bytes

_ADVICE = {
    "limit": "Free some of what it holds, or raise `limit`.",
    "fragmentation": "Enough bytes are free, but not in one gap. Ask for less at once.",
    "growth disabled": "Call `reserve()` with more bytes, or turn `throw_at_reallocation` off.",
    "system": "The operating system refused the memory. Ask for less, or free some elsewhere.",
}


class AllocationError(MemoryError):
    """A request that could not be served. No live block has changed.

    `cause` is "limit", "fragmentation", "growth disabled" or "system". The other attributes
    are byte counts at the time of the request.
    """

    def __init__(
        self, requested: int, available: int, largest_gap: int, limit: int, cause: str
    ) -> None:
        self.requested = requested
        self.available = available
        self.largest_gap = largest_gap
        self.limit = limit
        self.cause = cause
        self._explained(f"{self._figures()}. {self._general_advice()}")

    def _general_advice(self) -> str:
        return _ADVICE[self.cause]

    def _figures(self) -> str:
        return (
            f"{format_bytes(self.available)} free, largest gap {format_bytes(self.largest_gap)}, "
            f"limit {format_bytes(self.limit)}"
        )

    def _explained(self, explanation: str) -> Self:
        """Replace the figures and the advice in the message."""
        what = format_bytes(self.requested) if self.requested else "room in the allocator's tables"
        self.args = (f"cannot allocate {what} ({self.cause}): {explanation}",)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        fields = (self.requested, self.available, self.largest_gap, self.limit, self.cause)
        return type(self), fields, {**self.__dict__, "args": self.args}


class DoubleFreeError(ValueError):
    """`free` was given a piece object that it had already freed."""


class CorruptionError(RuntimeError):
    """An invariant of an allocator is broken, or a program wrote past the end of a piece."""


class HeapAllocationError(RuntimeError):
    """A function with `no_heap=True` has lines that may use the heap."""


class InfeasibleError(ValueError):
    """It is proved that no plan fits the capacity."""


class PlanTimeoutError(TimeoutError):
    """No plan that fits the capacity was found, and none is proved impossible."""


class UnknownHandleError(KeyError):
    """This service never gave out the handle."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes


class ReleasedHandleError(KeyError):
    """The handle was valid once, and its reference has been released."""

    __str__ = Exception.__str__


class ServiceError(ConnectionError):
    """The server or worker behind a service is gone, or cannot be reached."""
