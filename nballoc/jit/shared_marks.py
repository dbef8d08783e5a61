"""Refuse a `prange` loop that releases a mark from outside the loop.

A mark belongs to one thread. The workers would raise, and Numba drops what they raise.
"""

from typing import Any

from numba import prange
from numba.core import ir, ir_utils
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.errors import TypingError
from numba.core.rewrites import Rewrite, register_rewrite

from nballoc.jit.overloading import is_method
from nballoc.jit.types import ArenaType


def _is_prange(function: Any, loop: Any) -> bool:
    calls = (call for label in loop.entries for call in function.blocks[label].find_exprs("call"))
    return any(
        ir_utils.guard(ir_utils.find_outer_value, function, call.func) is prange for call in calls
    )


def _parallel_body(function: Any, block: Any) -> list[Any]:
    """The blocks of the outermost `prange` loop around a block. Inner ones run serially."""
    loops = compute_cfg_from_blocks(function.blocks).loops().values()
    bodies = [
        [function.blocks[label] for label in loop.body]
        for loop in loops
        if _is_prange(function, loop)
    ]
    around = [body for body in bodies if any(each is block for each in body)]
    return max(around, key=len, default=[])


def _releases_a_shared_mark(function: Any, block: Any, call: Any) -> bool:
    body = _parallel_body(function, block)
    own = {each.target.name for part in body for each in part.find_insts(ir.Assign)}
    marks = *call.args, *dict(call.kws).values()
    return bool(body) and any(mark.name not in own for mark in marks)


@register_rewrite("after-inference")
class _RefuseSharedMarks(Rewrite):
    def __init__(self, state: Any) -> None:
        self._state = state

    def match(self, function: Any, block: Any, typemap: Any, calltypes: Any) -> bool:
        for call in block.find_exprs("call"):
            if (
                is_method(typemap.get(call.func.name), ArenaType, "release")
                and self._state.flags.auto_parallel.enabled
                and _releases_a_shared_mark(function, block, call)
            ):
                raise TypingError(
                    "release: this mark is from outside the prange loop, and each thread has "
                    "its own stack; write `mark = arena.mark()` inside the loop's body",
                    loc=call.loc,
                )
        return False
