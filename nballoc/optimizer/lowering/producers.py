"""Turn the statement of a view or a producer into a node, and raise its errors as Numba would."""

import math
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils, ir
from numba.core.errors import new_error_context  # type: ignore[attr-defined]
from numba.cpython import slicing
from numba.np import arrayobj, npyimpl

from nballoc.compiler import patches
from nballoc.compiler.language.arrays import extents_of
from nballoc.optimizer.arrays.operations import Operation, is_fill
from nballoc.optimizer.arrays.variables import parts_of
from nballoc.optimizer.lowering.arrays import view_of
from nballoc.optimizer.lowering.emitter import ONE, ZERO, Emitter, Typed
from nballoc.optimizer.lowering.nodes import (
    Counting,
    Gather,
    Index,
    Map,
    Masked,
    Node,
    Scalar,
    Stored,
    View,
)
from nballoc.optimizer.lowering.scalars import Scalars


class Producers:
    """`operand` gives the node of a variable. `as_numba_does` emits a statement as it stands.

    With `fits`, no error is raised. That list collects the conditions under which there is none.
    """

    def __init__(
        self,
        emit: Emitter,
        scalars: Scalars,
        lowerer: Any,
        operand: Callable[[Any], Node],
        fits: list[Any] | None = None,
    ) -> None:
        self._emit, self._scalars, self._lowerer = emit, scalars, lowerer
        self._operand, self._fits = operand, fits

    def node_for(self, operation: Operation) -> Node:
        make = self._fill if is_fill(operation) else getattr(self, f"_{operation.name}")
        node: Node = make(operation)
        is_arithmetic = operation.name in ("expression", "updated", "outer", "arange")
        return Map(node.dtype, node.shape, [node], self._emit.settled) if is_arithmetic else node

    def _nodes(self, operation: Operation, *names: str) -> list[Any]:
        return [self._operand(operation.arguments[name]) for name in names]

    def _dtype(self, operation: Operation) -> Any:
        return self._lowerer.typeof(operation.result.name).dtype

    def _broadcast(self, nodes: list[Node], let_numba_raise: Callable[[], object]) -> list[Any]:
        if masked := next((each for each in nodes if each.mask), None):
            return masked.shape
        shape, fits = self._emit.broadcast([each.shape for each in nodes])
        if self._fits is None:
            self._emit.refuse_unless(fits, let_numba_raise)
        else:
            self._fits.append(fits)
        return shape

    # Element-wise operations.

    def _expression(self, operation: Operation) -> Node:
        operands = self._nodes(operation, *operation.arguments)
        shape = self._broadcast(operands, lambda: self._mismatch(operation, operands))
        return self._scalars.expression(operation, operands, shape)

    def _mismatch(self, operation: Operation, operands: list[Node]) -> None:
        """Numba's message names the line that it has compiled last, which is always line 1."""
        context, builder, value = self._emit.context, self._emit.builder, operation.statement.value
        kinds = [self._lowerer.typeof(each.name) for each in operation.arguments.values()]
        inputs = [
            SimpleNamespace(ndim=len(node.shape), shape=node.shape)
            if hasattr(kind, "ndim")
            else None
            for kind, node in zip(kinds, operands, strict=True)
        ]
        with (
            new_error_context("", loc=ir.Loc(value.loc.filename, 1)),
            patches.NEW_ARRAY.intercepting(
                builder, lambda _, k, __: context.make_array(k)(context, builder)
            ),
        ):
            npyimpl._build_array(context, builder, value.ty, kinds, inputs)

    def _where(self, operation: Operation) -> Node:
        emit, nodes = self._emit, self._nodes(operation, "condition", "x", "y")
        shape = self._broadcast(
            nodes,
            lambda: emit.apply(np.broadcast_shapes, *(emit.words(each.shape) for each in nodes)),
        )
        common = emit.context.typing_context.unify_pairs(
            *(types.unliteral(n.dtype) for n in nodes[1:])
        )

        def choose(condition: Typed, *items: Typed) -> Any:
            values = (emit.cast(each, common) for each in items)
            return emit.builder.select(emit.cast(condition, types.boolean), *values)

        return self._scalars.cast(Map(common, shape, nodes, choose), self._dtype(operation))

    def _clip(self, operation: Operation) -> Node:
        (node,) = self._nodes(operation, "a")
        for name, limit in (("a_min", max), ("a_max", min)):
            if name in operation.arguments:
                node = self._scalars.apply(limit, node, *self._nodes(operation, name))
        return self._scalars.cast(node, self._dtype(operation))

    def _astype(self, operation: Operation) -> Node:
        return self._scalars.cast(self._operand(operation.inputs[0]), self._dtype(operation))

    _copy = _astype

    def _updated(self, operation: Operation) -> Node:
        return self._scalars.updated(operation.statement.value, *self._nodes(operation, "a", "b"))

    def _outer(self, operation: Operation) -> Node:
        left, right = self._nodes(operation, "a", "b")
        column = View(left, [*left.shape, ONE], lambda indices: indices[:1])
        return self._scalars.cast(
            self._scalars.apply(np.multiply, column, right), self._dtype(operation)
        )

    # Arrays that are made of numbers.

    def _fill(self, operation: Operation) -> Node:
        emit, dtype, arguments = self._emit, self._dtype(operation), operation.arguments
        if "shape" in arguments:
            given = self._lowerer.typed(arguments["shape"])
            shape = extents_of(emit.context, emit.builder, given.type, given.value)
            self._require_size(operation, shape)
        else:
            shape = self._operand(arguments["a"]).shape
        if "fill_value" in arguments:
            (item,) = self._nodes(operation, "fill_value")
        else:
            item = Scalar(emit.constant(int(operation.name.startswith("ones"))))
        return self._scalars.cast(item, dtype, shape)

    def _arange(self, operation: Operation) -> Node:
        emit, given = (
            self._emit,
            {k: self._lowerer.typed(v) for k, v in operation.arguments.items()},
        )
        start, stop = (
            (given["start"], given["stop"])
            if "stop" in given
            else (emit.constant(0), given["start"])
        )
        step = given.get("step") or emit.constant(1)
        emit.refuse_unless(
            emit.cast(step, types.boolean), lambda: self._lowerer.as_numba_does(operation)
        )
        exact = emit.apply(operator.truediv, emit.apply(operator.sub, stop, start), step)
        length = emit.cast(emit.apply(math.ceil, exact), types.int64)
        length = emit.select(emit.compare(length, ">", ZERO), length, ZERO)
        self._require_size(operation, [length])
        offsets = self._scalars.apply(operator.mul, Counting(length), Scalar(step))
        items = self._scalars.apply(operator.add, Scalar(start), offsets)
        return self._scalars.cast(items, self._dtype(operation))

    def _require_size(self, operation: Operation, shape: list[Any]) -> None:
        """Numba refuses a negative extent, and a number of bytes that overflows."""
        emit, total = self._emit, ONE
        faults = [emit.compare(each, "<", ZERO) for each in shape]
        for factor in (*shape, emit.item_size(self._dtype(operation))):
            total, overflows = cgutils.unpack_tuple(
                emit.builder, emit.builder.smul_with_overflow(total, factor), 2
            )
            faults.append(overflows)
        emit.refuse_unless(
            emit.negate(emit.any(faults)), lambda: self._lowerer.as_numba_does(operation)
        )

    # Items at other places.

    def _mask(self, operation: Operation) -> Node:
        return Masked(*self._nodes(operation, "a", "mask"))

    def _gather(self, operation: Operation) -> Node:
        emit, (source,) = self._emit, self._nodes(operation, "a")
        if operation.inputs:
            return Gather(source, 0, self._operand(operation.inputs[0]))
        parts = self._parts(operation)
        at = next(at for at, part in enumerate(parts) if isinstance(part.type, types.Array))
        chosen, parts[at] = Stored(emit, parts[at]), emit.constant(slice(None), types.slice2_type)
        kind = types.Tuple([types.unliteral(each.type) for each in parts])
        values = list(map(emit.cast, parts, kind))
        index = Typed(emit.context.make_tuple(emit.builder, kind, values), kind)
        view = view_of(emit, source.array, index)
        emit.drop(view)  # the source is held
        return Gather(Stored(emit, view, source.variable), operation.axis or 0, chosen)

    def _parts(self, operation: Operation) -> list[Typed]:
        index = self._lowerer.typed(operation.arguments["index"])
        if not isinstance(index.type, types.BaseTuple):
            return [index]
        values = cgutils.unpack_tuple(self._emit.builder, index.value, len(index.type))
        return list(map(Typed, values, parts_of(index.type)))

    def _alias(self, operation: Operation) -> Node:
        return self._operand(operation.inputs[0])

    def _transpose(self, operation: Operation) -> Node:
        source = self._operand(operation.inputs[0])
        return View(source, source.shape[::-1], lambda indices: indices[::-1])

    def _index(self, operation: Operation) -> Node:
        """Numba's own statement has raised the errors, on an array without items."""
        emit, source, parts = self._emit, self._operand(operation.inputs[0]), self._parts(operation)
        context, builder = emit.context, emit.builder
        taking = [p for p in parts if isinstance(p.type, types.Integer | types.SliceType)]
        at = next((at for at, p in enumerate(parts) if p.type == types.ellipsis), len(parts))
        parts[at : at + 1] = [Typed(None, types.ellipsis)] * (len(source.shape) - len(taking))
        extents, shape = iter(source.shape), list[Any]()
        moves: list[
            tuple[Any, Any, Any, int | None]
        ] = []  # start, step, extent, and the view's axis
        for value, kind in parts:
            if isinstance(kind, types.NoneType):
                shape.append(ONE)
            elif isinstance(kind, types.Integer):
                extent = next(extents)
                moves.append(
                    (
                        arrayobj.fix_integer_index(context, builder, kind, value, extent),
                        ZERO,
                        extent,
                        None,
                    )
                )
            elif isinstance(kind, types.SliceType):
                extent, cut = next(extents), context.make_helper(builder, kind, value=value)
                slicing.fix_slice(builder, cut, extent)
                moves.append((cut.start, cut.step if kind.has_step else ONE, extent, len(shape)))
                shape.append(slicing.get_slice_length(builder, cut))
            else:
                moves.append((ZERO, ONE, extent := next(extents), len(shape)))
                shape.append(extent)

        def move(indices: list[Index]) -> list[Index]:
            found = []
            for start, step, extent, axis in moves:
                own = Index(ZERO, ZERO, ONE) if axis is None else indices[axis]
                first = emit.add(start, emit.multiply(step, own.start))
                found.append(Index(first, emit.multiply(step, own.step), extent))
            return found

        return View(source, shape, move)
