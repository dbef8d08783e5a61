"""Refuse a `prange` loop that releases a mark from outside the loop.

A mark belongs to one thread. The workers would raise, and Numba drops what they raise.
"""

from typing import Any

from numba import TypingError

from nballoc.compiler.extending.methods import is_method
from nballoc.compiler.extending.passes import Typed, after_typing, assigned_in_prange
from nballoc.jit.types import ArenaType


@after_typing
def _refuse_shared_marks(function: Typed, block: Any) -> None:
    for call in block.find_exprs("call") if function.is_parallel else ():
        if is_method(function.types.get(call.func.name), ArenaType, "release"):
            own = assigned_in_prange(function.code, block)
            marks = *call.args, *dict(call.kws).values()
            if own is not None and any(mark.name not in own for mark in marks):
                raise TypingError(
                    "release: this mark is from outside the prange loop, and each thread has "
                    "its own stack; write `mark = arena.mark()` inside the loop's body",
                    loc=call.loc,
                )
