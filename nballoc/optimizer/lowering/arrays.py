"""Make the array of a node, and the small arrays that hold the broadcast parts of a loop."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from numba import types
from numba.np import arrayobj

from nballoc.compiler.language.arrays import build_array
from nballoc.compiler.language.llvm import WORD
from nballoc.optimizer.lowering.emitter import FALSE, ONE, TRUE, ZERO, Emitter, Typed, is_constant
from nballoc.optimizer.lowering.loops import Loop, axes_in
from nballoc.optimizer.lowering.nodes import Either, Map, Node, Step, Stored, all_of
from nballoc.optimizer.reasons import Why
from nballoc.optimizer.wishes import Wishes

FEW = 16  # so few items are quickest in a frame slot of their own, which LLVM turns into registers


def contiguous(kind: Any) -> Any:
    """The type of a new array that can stand in for one of this type."""
    return kind if kind.is_contig else kind.copy(layout="C")


def hollow(emit: Emitter, kind: Any, shape: list[Any]) -> Any:
    """An array that has a shape and no items. Numba's code can ask for the first, and delete it."""
    return build_array(emit.context, emit.builder, contiguous(kind), ZERO, shape, ZERO)


def view_of(emit: Emitter, array: Typed, index: Typed) -> Typed:
    """It holds a reference."""
    if isinstance(index.type, types.EllipsisType):  # older Numbas read one only from a tuple
        kind = types.Tuple([types.ellipsis])
        index = Typed(emit.context.make_tuple(emit.builder, kind, [index.value]), kind)
    return emit.apply(operator.getitem, array, index)


class Arrays:
    """`remark` says why the arrays that are made from then on exist."""

    def __init__(self, emit: Emitter, wishes: Wishes, remark: Callable[[Why], None]) -> None:
        self._emit, self._wishes, self._remark = emit, wishes, remark

    @contextmanager
    def purpose(self, why: Why) -> Iterator[None]:
        earlier = self._emit.builder.debug_metadata
        self._remark(why)
        yield
        self._emit.builder.debug_metadata = earlier

    def allocate(self, kind: Any, shape: list[Any]) -> Any:
        return arrayobj._empty_nd_impl(
            self._emit.context, self._emit.builder, kind, shape
        )._getvalue()

    def make(
        self, node: Node, kind: Any, donor: Stored | None = None, *, is_rare: bool = False
    ) -> Any:
        """The array of a node. It takes the donor's block if that has the right shape."""
        emit = self._emit
        if node.mask:
            return self._selected(node, node.mask, kind)
        with self.hoisting([] if is_rare else [node], node.shape) as stand_ins:
            array = emit.choose(
                self._may_take(donor, node) if donor else FALSE,
                lambda: self._taken(donor),
                lambda: self.allocate(kind, node.shape),
            )
            self.fill(
                Stored(emit, Typed(array, kind)), node, stand_ins, is_rare=is_rare, shape=node.shape
            )
        return array

    def _may_take(self, donor: Stored, node: Node) -> Any:
        """A donor in registers is better left there."""
        emit, size = self._emit, self._emit.multiply(*node.shape)
        is_small = emit.all([emit.is_known(size), emit.compare(size, "<=", WORD(4 * FEW))])
        return emit.all([emit.same(donor.shape, node.shape), emit.negate(is_small)])

    def _taken(self, donor: Any) -> Any:
        self._emit.context.nrt.incref(self._emit.builder, donor.type, donor.array.value)
        return donor.array.value

    def fill(
        self,
        target: Stored,
        node: Node,
        stand_ins: dict[Node, Node] | None = None,
        *,
        is_rare: bool = False,
        shape: list[Any] | None = None,
        over: list[Any] | None = None,
        order: str = "",
    ) -> None:
        """Each operand must lie apart from the target, or be read only where the item is written.

        `shape` is the target's, by another name. `over` is that of the loop, if it has its own.
        """
        emit = self._emit
        target.shape[:] = shape or target.shape
        axes = axes_in(order or target.type.layout, len(target.shape))
        loop = Loop(emit, over or target.shape, axes, [node, target.address], stand_ins)
        loop.is_rare, loop.is_independent = is_rare, True
        if not target.type.is_contig:  # `as_strided` can give two items one address
            stride, size = target.strides[axes[-1]], emit.item_size(target.dtype)
            ends = (
                emit.compare(stride, ">=", size),
                emit.compare(emit.add(stride, size), "<=", ZERO),
            )
            loop.are_items_apart = emit.any(ends)

        def store(step: Step, item: Any, address: Any) -> None:
            target.store(emit, address, step, emit.cast(Typed(item, node.dtype), target.dtype))

        loop.run(store)

    def _selected(self, node: Node, mask: Node, kind: Any) -> Any:
        """One pass counts the items. Another thread may change the mask before the second."""
        emit, builder = self._emit, self._emit.builder
        counter = emit.cell(ZERO)

        def count(amount: Any) -> None:
            builder.store(builder.add(builder.load(counter), amount), counter)

        Loop(emit, node.shape, [0], [mask]).run(lambda _, flag: count(builder.zext(flag, WORD)))
        length = builder.load(counter)
        target = Stored(emit, Typed(self.allocate(kind, [length]), kind))
        builder.store(ZERO, counter)

        def store(step: Step, item: Any) -> None:
            position = builder.load(counter)
            with builder.if_then(emit.compare(position, "<", length), likely=True):
                target.store(emit, builder.gep(target.data, [position]), step, item)
            count(ONE)

        Loop(emit, node.shape, [0], [node]).run(store)
        return target.array.value

    @contextmanager
    def hoisting(self, roots: list[Node], shape: list[Any]) -> Iterator[dict[Node, Node]]:
        """Compute each slow part that a loop broadcasts at its own shape. Gives the stand-ins."""
        stand_ins: dict[Node, Node] = {}
        made: list[Typed] = []
        arrays = _arrays_in(roots)

        def is_searched(node: Node) -> bool:
            flag = self._is_worth_hoisting(node, shape, arrays)
            if flag is not FALSE:
                made.append(array := self._hoisted(node, flag))
                stored = Stored(self._emit, array)
                if flag is TRUE:
                    stored.shape[:] = node.shape
                stand_ins[node] = stored if flag is TRUE else Either(node, flag, stored)
            return flag is FALSE and isinstance(node, Map) and node.has_slow_part

        if len(shape) > 1 and self._wishes.may_add_arrays:
            all_of(roots, is_searched)
        yield stand_ins
        for array in made:
            self._emit.drop(array)

    def _is_worth_hoisting(self, node: Node, shape: list[Any], arrays: set[Node]) -> Any:
        emit = self._emit
        if not (node.has_slow_part and node.shape):
            return FALSE
        pairs = zip([ONE] * (len(shape) - len(node.shape)) + node.shape, shape, strict=True)
        if any(is_constant(own, 1) and not is_constant(whole, 1) for own, whole in pairs):
            return TRUE
        if node.is_library_call and self._wishes.expects_broadcasts and _arrays_in([node]) < arrays:
            return emit.compare(emit.multiply(*node.shape), "<", emit.multiply(*shape))
        return FALSE

    def _hoisted(self, node: Node, flag: Any) -> Typed:
        kind = types.Array(node.dtype, len(node.shape), "C")
        with self.purpose(Why.BROADCAST):
            array = self._emit.choose(
                flag,
                lambda: self.make(node, kind, is_rare=flag is not TRUE),
                lambda: self._emit.context.get_constant_null(kind),
            )
        return Typed(array, kind)


def _arrays_in(roots: list[Node]) -> set[Node]:
    return {each for each in all_of(roots) if each.shape and not each.operands}
