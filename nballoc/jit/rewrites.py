"""Two corrections to Numba's passes, which assume that only arrays have a method `view`."""

from typing import Any

from numba.core import ir, ir_utils
from numba.core.rewrites import Rewrite, register_rewrite

from nballoc.jit.types import PieceType


@register_rewrite("after-inference")
class _HideView(Rewrite):
    """Numba rejects the name on other types, after it has resolved the call. So rename it."""

    def match(self, function: Any, block: Any, typemap: Any, calltypes: Any) -> bool:
        self._block = block
        self._found = [
            expression
            for expression in block.find_exprs("getattr")
            if expression.attr == "view" and isinstance(typemap[expression.value.name], PieceType)
        ]
        return bool(self._found)

    def apply(self) -> Any:
        for expression in self._found:
            expression.attr = "_view"
        return self._block


def _makes_view(call: Any, typemap: Any, function: Any) -> bool:
    if typemap is not None:
        return isinstance(getattr(typemap.get(call.func.name), "this", None), PieceType)
    callee = ir_utils.guard(ir_utils.get_definition, function, call.func)
    return isinstance(callee, ir.Expr) and callee.op == "getattr" and callee.attr == "view"


def _keep_writes_to_views(statement: Any, *analysis: Any) -> None:
    """Numba drops a write to an array that is not read again, unless an argument aliases it.

    A view's bytes outlive the view, so it has to count as such an alias.
    """
    _, typemap, function, _, argument_aliases = analysis
    value = statement.value
    is_call = isinstance(value, ir.Expr) and value.op == "call"
    # The one caller that passes no set does not remove code.
    if is_call and isinstance(argument_aliases, set) and _makes_view(value, typemap, function):
        argument_aliases.add(statement.target.name)
    _earlier_extension(statement, *analysis)


_earlier_extension = ir_utils.alias_analysis_extensions.get(ir.Assign, lambda *_: None)
ir_utils.alias_analysis_extensions[ir.Assign] = _keep_writes_to_views
