"""Let compiled code call `piece.view`.

After type inference, Numba rejects an attribute named `view` on anything but an array or a
NumPy scalar. By then the call has been resolved, so the name can be changed without effect.
"""

from typing import Any

from numba.core.rewrites import Rewrite, register_rewrite

from nballoc.jit.types import PieceType


@register_rewrite("after-inference")
class _HideView(Rewrite):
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
