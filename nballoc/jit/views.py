"""Two corrections to Numba's passes, which know `view` only as a method of arrays.

Neither touches a function that has no allocator or piece in it.
"""

import functools
from typing import Any

from numba import types
from numba.extending import is_jitted

from nballoc.allocators.piece import MemoryPiece
from nballoc.allocators.piece_allocator import PieceAllocator
from nballoc.compiler.building.functions import named_by
from nballoc.compiler.extending import compilations
from nballoc.compiler.extending.compilations import Compilation
from nballoc.compiler.extending.methods import hidden, is_method, unless_none
from nballoc.compiler.extending.passes import Typed, after_typing, keep_writes_to_results, value_of
from nballoc.jit.types import PIECE, PIECE_ALLOCATOR, PieceType


@after_typing
def _hide_views(function: Typed, block: Any) -> None:
    """Numba rejects the name on other types, after it has resolved the call. So rename it."""
    for expression in block.find_exprs("getattr"):
        owner = unless_none(function.types.get(expression.value.name))
        if expression.attr == "view" and isinstance(owner, PieceType):
            expression.attr = hidden("view")
            _keep_writes_to_views()


def _is_about_pieces(kind: Any) -> bool:
    """A tuple, list or jitclass has the names of its members in its own."""
    return str(PIECE) in str(kind) or str(PIECE_ALLOCATOR) in str(kind)


def _deals_in_pieces(compilation: Compilation) -> bool:
    """Whether an argument has such a type, or the function or a callee names such a global."""
    values, seen = named_by(compilation.function), set()
    for value in values:  # which grows
        if isinstance(value, PieceAllocator | MemoryPiece):
            return True
        if isinstance(value, tuple):
            values += value
        elif is_jitted(value) and value not in seen and hasattr(value, "py_func"):
            seen.add(value)
            values += named_by(value.py_func)
    return any(map(_is_about_pieces, compilation.argument_types))


def _may_give_view(function: Any, call: Any, typemap: Any) -> bool:
    """Whether this calls `view`, or a function of the user's that may return a view."""
    if typemap is None:  # before typing; what is kept now can still be removed after
        known = value_of(function, call.func)
        is_ours = any(map(_deals_in_pieces, compilations.running[-1:]))
        return is_ours and (known is None or is_jitted(known))
    callee = typemap.get(call.func.name)
    owner = getattr(callee, "this", None)
    if isinstance(callee, types.Dispatcher) or isinstance(owner, types.ClassInstanceType):
        arguments = (typemap.get(each.name) for each in call.list_vars())
        return any(map(_is_about_pieces, (owner, *arguments)))
    return is_method(callee, PieceType, "view")


@functools.cache
def _keep_writes_to_views() -> None:
    """A view's bytes outlive the view, so a write to it is never dead."""
    keep_writes_to_results(_may_give_view)


@compilations.on_start.append
def _prepare_for(compilation: Compilation) -> None:
    if _deals_in_pieces(compilation):
        _keep_writes_to_views()
