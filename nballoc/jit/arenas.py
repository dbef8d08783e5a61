"""`Arena.mark` and `Arena.release`, for compiled code."""

from typing import Any

from nballoc.jit.arguments import (
    require_integer,
)
from nballoc.jit.heaps import heap_of, raise_failure
from nballoc.jit.overloading import method
from nballoc.jit.types import ArenaType
from nballoc.kernels.bumps import mark as mark_stack
from nballoc.kernels.bumps import rewind
from nballoc.kernels.intrinsics import likely


@method(ArenaType, "mark")
def _mark(self: Any) -> Any:
    def mark(self: Any) -> int:
        name = mark_stack(heap_of(self), self._serial)
        if not likely(name != 0):
            raise_failure(self)
        return name

    return mark


@method(ArenaType, "release")
def _release(self: Any, mark: Any) -> Any:
    require_integer(mark, "a mark", "pass what `arena.mark()` gave before the array was made")

    def release(self: Any, mark: int) -> None:
        if not likely(rewind(heap_of(self), self._serial, mark) != 0):
            raise_failure(self)

    return release
