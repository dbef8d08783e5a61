"""The arithmetic on one item. It is always Numba's own code, with Numba's types and casts."""

import functools
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba import types
from numba.core import ir

from nballoc.compiler import patches
from nballoc.optimizer.analysis import calls
from nballoc.optimizer.arrays import costs
from nballoc.optimizer.arrays.effects import calls_users_function, functions_in
from nballoc.optimizer.arrays.operations import Operation
from nballoc.optimizer.arrays.variables import REAL
from nballoc.optimizer.ir import native
from nballoc.optimizer.ir.function import Function
from nballoc.optimizer.lowering.emitter import Emitter, Typed
from nballoc.optimizer.lowering.nodes import Map, Node, Scalar

_POWERS = operator.pow, np.power
_MAY_OVERFLOW = np.gcd, np.lcm


class Scalars:
    """Numba compiles each array expression as a function of numbers, which takes much time.

    For real numbers, the same operations are emitted one by one. Each then is a node, which a loop
    can treat by itself. Any other expression uses Numba's function, if that proves to be pure.
    """

    def __init__(self, emit: Emitter, lowerer: Any) -> None:
        self._emit, self._lowerer = emit, lowerer
        self._kernels: dict[Operation, Any] = {}

    def is_pure(self, expression: Operation) -> bool:
        kinds = {v.name: self._lowerer.typeof(v.name) for v in expression.arguments.values()}
        items = {name: getattr(kind, "dtype", kind) for name, kind in kinds.items()}
        tree = expression.statement.value.expr
        is_usual = not calls_users_function(tree) and costs.depth_of(tree) <= costs.DEEPEST
        if is_usual and self._type_if_simple(tree, items):
            return True
        own = {name: getattr(self._lowerer, name) for name in ("context", "builder", "typeof")}
        lower = self._emit.context.special_ops["arrayexpr"]
        self._kernels[expression] = self._kernel_in(
            lambda: lower(SimpleNamespace(**own, loadvar=str), expression.statement.value)
        )
        scalar = _scalar_function(self._lowerer.library._linking_libraries[-1])
        return bool(scalar and calls.is_pure(scalar) and not calls.may_raise(scalar))

    def _type_if_simple(self, tree: Any, items: dict[str, Any]) -> Any:
        """The type of its value, if all its numbers are real and no operation can raise."""
        if not isinstance(tree, tuple):
            resolve = self._emit.context.typing_context.resolve_value_type
            kind = items[tree.name] if isinstance(tree, ir.Var) else resolve(tree.value)
            return kind if isinstance(kind, REAL) else None
        function, parts = tree
        kinds = [self._type_if_simple(each, items) for each in parts]
        if None in kinds or function in _MAY_OVERFLOW:
            return None
        signature = self._emit.signature(function, *kinds)
        if signature is None or not isinstance(signature.return_type, REAL):
            return None
        is_by_float = isinstance(signature.args[-1], types.Float)
        if function in _POWERS and not (is_by_float or costs.is_small_power(*tree)):
            return None
        return signature.return_type

    def _kernel_in(self, lower: Callable[[], object]) -> Any:
        """The class with which some code of Numba's would have computed each item."""
        found: list[Any] = []
        with patches.UFUNC_LOOP.intercepting(
            self._emit.builder, lambda *all_: found.append(all_[-1])
        ):
            lower()
        return found[0]

    def expression(self, operation: Operation, operands: list[Node], shape: list[Any]) -> Node:
        dtype, tree = (
            self._lowerer.typeof(operation.result.name).dtype,
            operation.statement.value.expr,
        )
        if operation in self._kernels:
            is_slow = any(map(costs.is_slow, functions_in(tree)))
            compute = self._computing(self._kernels[operation], dtype)
            return Map(dtype, shape, operands, compute, is_slow=is_slow)
        names = (each.name for each in operation.arguments.values())
        return self.cast(self._node(tree, dict(zip(names, operands, strict=True))), dtype, shape)

    def _node(self, tree: Any, operands: dict[str, Node]) -> Node:
        if isinstance(tree, ir.Var):
            return operands[tree.name]
        if isinstance(tree, ir.Const):
            return Scalar(self._emit.constant(tree.value))
        nodes = [self._node(each, operands) for each in tree[1]]
        signature = self._emit.signature(tree[0], *(each.dtype for each in nodes))
        if costs.is_small_power(*tree) and isinstance(signature.args[1], types.Integer):
            power = functools.partial(self._power, signature.return_type, tree[1][1].value)
            return Map(signature.return_type, nodes[0].shape, nodes[:1], power)
        return self.apply(tree[0], *nodes)

    def _power(self, kind: Any, exponent: int, base: Typed) -> Any:
        """The products of Numba's `int_power`, in its order."""
        builder = self._emit.builder
        multiply = builder.fmul if isinstance(kind, types.Float) else builder.mul
        result, square = None, self._emit.cast(base, kind)
        while exponent:
            if exponent & 1:
                result = square if result is None else multiply(result, square)
            exponent >>= 1
            square = multiply(square, square) if exponent else None
        return self._emit.constant(1, kind).value if result is None else result

    def apply(self, function: Any, *nodes: Node) -> Node:
        emit = self._emit
        return Map(
            emit.signature(function, *(each.dtype for each in nodes)).return_type,
            emit.broadcast([each.shape for each in nodes], is_checked=False)[0],
            list(nodes),
            lambda *items: emit.apply(function, *items).value,
            is_slow=costs.is_slow(function),
            is_library_call=costs.is_library_call(function),
        )

    def cast(self, node: Node, dtype: Any, shape: list[Any] | None = None) -> Node:
        return Map(dtype, shape or node.shape, [node], lambda item: self._emit.cast(item, dtype))

    def updated(self, update: Any, array: Node, other: Node) -> Node:
        """The items that an expression such as `array += other` would leave in the array."""
        context, builder = self._emit.context, self._emit.builder
        signature = self._lowerer.fndesc.calltypes[update]
        callee = context.typing_context.resolve_value_type(update.fn)
        lower = context.get_function(
            callee, callee.get_call_type(context.typing_context, signature.args, {})
        )
        compute = self._computing(
            self._kernel_in(lambda: lower(builder, [None, None])), array.dtype
        )
        is_slow = costs.is_slow(update.fn)
        return Map(
            array.dtype, array.shape, [array, other], compute, is_slow=is_slow, is_strict=True
        )

    def _computing(self, kernel: Any, dtype: Any) -> Callable[..., Any]:
        def compute(*items: Typed) -> Any:
            signature = dtype(*(each.type for each in items))
            made = kernel(self._emit.context, self._emit.builder, signature)
            return made.generate(*(each.value for each in items))

        return compute


def _scalar_function(library: Any) -> Function | None:
    functions = native.model_of(library._final_module).functions
    return next((each for name, each in functions.items() if "__numba_array_expr" in name), None)
