"""Reduce a node without making its array."""

import operator
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils

from nballoc.optimizer.lowering.arrays import Arrays
from nballoc.optimizer.lowering.emitter import ZERO, Emitter, Typed
from nballoc.optimizer.lowering.folds import Fold
from nballoc.optimizer.lowering.loops import Loop, axes_in
from nballoc.optimizer.lowering.nodes import Map, Node, Step, Stored, View


class Reductions:
    def __init__(self, emit: Emitter, arrays: Arrays) -> None:
        self._emit, self._arrays = emit, arrays

    def run(
        self, folds: list[Fold], nodes: list[Node], order: str, *, is_rare: bool = False
    ) -> None:
        """One pass for all these folds. The nodes must have one shape, and one mask or none."""
        shape = nodes[0].shape
        for fold in folds:
            fold.expect(self._emit.multiply(*shape))
        with self._arrays.hoisting([] if is_rare else nodes, shape) as stand_ins:
            loop = Loop(self._emit, shape, axes_in(order, len(shape)), nodes, stand_ins)
            loop.is_ordered, loop.is_rare = any(each.is_ordered for each in folds), is_rare
            loop.run(lambda _, *items: list(map(Fold.add, folds, items)))

    def spread(
        self,
        name: str,
        node: Node,
        order: str,
        kinds: tuple[Any, Any],
        of_nothing: Callable[[], Any],
    ) -> Any:
        """`var` or `std`. `kinds` are the types of the mean and of the result."""
        emit, (mean_kind, result) = self._emit, kinds
        first = Fold(emit, "mean", node.dtype, mean_kind)
        self.run([first], [node], order)

        def second_pass() -> Any:
            mean = Typed(first.value(), mean_kind)

            def square(item: Typed) -> Any:
                deviation = emit.apply(operator.sub, item, mean)
                return emit.cast(emit.apply(operator.mul, deviation, deviation), types.float64)

            second = Fold(emit, "mean", types.float64, types.float64)
            self.run([second], [Map(types.float64, node.shape, [node], square)], order)
            found = Typed(second.value(), types.float64)
            return emit.cast(
                emit.apply(operator.pow, found, emit.constant(0.5)) if name == "std" else found,
                result,
            )

        return emit.choose(
            emit.compare(first.count(), "==", ZERO), of_nothing, second_pass, likely=False
        )

    def along(self, name: str, node: Node, axis: int, order: str, kind: Any) -> Any:
        """The array, of the type `kind`, that is left of a reduction along one axis."""
        emit, ndim = self._emit, len(node.shape)
        shape = node.shape[:axis] + node.shape[axis + 1 :]
        axes = axes_in(order, ndim)
        if name.startswith("arg"):
            axes = [*(each for each in axes if each != axis), axis]
        with self._arrays.hoisting([node], node.shape) as stand_ins:
            target = Stored(emit, Typed(self._arrays.allocate(kind, shape), kind))
            target.shape[:] = shape
            address = View(target.address, node.shape, lambda at: at[:axis] + at[axis + 1 :])
            fold = Fold(emit, name, node.dtype, kind.dtype)
            if axes[-1] == axis:
                fold.expect(node.shape[axis])
                self._each_row(
                    fold, Loop(emit, node.shape, axes, [node], stand_ins), target, address
                )
            else:
                self._across_rows(
                    fold, Loop(emit, node.shape, axes, [node, address], stand_ins), target
                )
        return target.array.value

    def _each_row(self, fold: Fold, loop: Loop, target: Stored, address: Node) -> None:
        loop.is_ordered = fold.is_ordered
        for indices in loop.rows():
            fold.restart()
            loop.along(indices, lambda _, item: fold.add(item))
            target.store(self._emit, loop.first(address, indices), Step(ZERO), fold.value())

    def _across_rows(self, fold: Fold, loop: Loop, target: Stored) -> None:
        """Each sum keeps its order, and neighbouring sums share a vector."""
        emit = self._emit
        nbytes = emit.multiply(*target.shape, emit.item_size(target.dtype))
        cgutils.memset(emit.builder, target.data, nbytes, 0)

        def add(step: Step, item: Any, address: Any) -> None:
            target.store(emit, address, step, fold.combined(target.load(emit, address, step), item))

        loop.is_independent = True
        for indices in loop.rows():
            loop.along(indices, add)
