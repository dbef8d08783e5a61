"""`Arena.mark` and `Arena.release`, for compiled code."""

from typing import Any

from nballoc.compiler.intrinsics import unlikely
from nballoc.jit.arguments import require_mark
from nballoc.jit.heaps import heap_of, raise_failure
from nballoc.jit.overloading import method
from nballoc.jit.types import ArenaType
from nballoc.kernels.arena.bump import mark as mark_stack, rewind


@method(ArenaType, "mark")
def _mark(self: Any) -> int:
    name = mark_stack(heap_of(self), self._serial)
    if unlikely(name == 0):
        raise_failure(self)
    return name


@method(ArenaType, "release", require_mark)
def _release(self: Any, mark: int) -> None:
    if unlikely(rewind(heap_of(self), self._serial, mark) == 0):
        raise_failure(self)
