"""Two corrections to Numba's passes, which know `view` only as a method of arrays."""

from typing import Any

from numba import types
from numba.core import ir, ir_utils
from numba.core.rewrites import Rewrite, register_rewrite
from numba.extending import is_jitted

from nballoc.jit.overloading import hidden, is_method
from nballoc.jit.types import PIECE, PIECE_ALLOCATOR, PieceType, unless_none


@register_rewrite("after-inference")
class _HideView(Rewrite):
    """Numba rejects the name on other types, after it has resolved the call. So rename it."""

    def match(self, function: Any, block: Any, typemap: Any, calltypes: Any) -> bool:
        self._block = block
        self._found = [
            expression
            for expression in block.find_exprs("getattr")
            if expression.attr == "view"
            and isinstance(unless_none(typemap[expression.value.name]), PieceType)
        ]
        return bool(self._found)

    def apply(self) -> Any:
        for expression in self._found:
            expression.attr = hidden("view")
        return self._block


def _deals_in_pieces(kind: Any) -> bool:
    """A tuple, list or jitclass has the names of its members in its own."""
    return str(PIECE) in str(kind) or str(PIECE_ALLOCATOR) in str(kind)


def _may_give_view(call: Any, typemap: Any, function: Any) -> bool:
    """Whether this calls `view`, or a function of the user's that may return a view."""
    if not (isinstance(call, ir.Expr) and call.op == "call"):
        return False
    if typemap is None:  # before typing; what is kept now can still be removed after
        known = ir_utils.guard(ir_utils.find_outer_value, function, call.func)
        return known is None or is_jitted(known)
    callee = typemap.get(call.func.name)
    owner = getattr(callee, "this", None)
    if isinstance(callee, types.Dispatcher) or isinstance(owner, types.ClassInstanceType):
        arguments = (typemap.get(each.name) for each in call.list_vars())
        return any(map(_deals_in_pieces, (owner, *arguments)))
    return is_method(callee, PieceType, "view")


def _keep_writes_to_views(statement: Any, *analysis: Any) -> None:
    """Numba drops a write to an array that is not read again, unless an argument aliases it.

    A view's bytes outlive the view, so it has to count as such an alias.
    """
    _, typemap, function, _, argument_aliases = analysis
    value = statement.value
    if isinstance(value, ir.Expr) and value.op == "exhaust_iter":  # a tuple is unpacked
        value = ir_utils.guard(ir_utils.get_definition, function, value.value)
    # The one caller that passes no set does not remove code.
    if isinstance(argument_aliases, set) and _may_give_view(value, typemap, function):
        argument_aliases.add(statement.target.name)
    _earlier_extension(statement, *analysis)


_earlier_extension = ir_utils.alias_analysis_extensions.get(ir.Assign, lambda *_: None)
ir_utils.alias_analysis_extensions[ir.Assign] = _keep_writes_to_views
