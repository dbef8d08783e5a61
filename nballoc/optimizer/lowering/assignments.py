"""Compute a node straight into the array that it is assigned or added to.

Numba computes the right side first. Writing early changes nothing if no later item reads what was
written. That holds if every operand lies apart from the target, or is the very same view and is
read only where the item is written. The code tests this, unless the plan already knows.
"""

import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from llvmlite import ir
from numba import types
from numba.np import arrayobj

from nballoc.compiler import patches
from nballoc.compiler.language.llvm import WORD, call
from nballoc.optimizer.lowering.arrays import FEW, Arrays, contiguous, hollow
from nballoc.optimizer.lowering.emitter import FALSE, ONE, TRUE, ZERO, Emitter, Typed
from nballoc.optimizer.lowering.nodes import Map, Masked, Node, Stored, all_of
from nballoc.optimizer.markers import OVERLAP
from nballoc.optimizer.reasons import Why


def marked_overlap(builder: Any, answer: Any, address: Any, other: Any) -> Any:
    """`answer`, unless the analysis finds that the two addresses are in different arrays."""
    result = call(builder, OVERLAP, ir.IntType(1), answer, address, other)
    result.callee.attributes.add("readnone")
    result.callee.attributes.add("nounwind")
    return result


class _Enough(Exception):
    """It stops one of Numba's code generators halfway."""


class Assignments:
    """`are_apart` says whether two variables are sure to share no memory."""

    def __init__(
        self, emit: Emitter, arrays: Arrays, are_apart: Callable[[Any, Any], bool]
    ) -> None:
        self._emit, self._arrays, self._are_apart = emit, arrays, are_apart

    def set(self, target: Stored, source: Node) -> None:
        """`target[...] = source`. Where that cannot be done directly, one loop fills a copy."""
        emit, arrays = self._emit, self._arrays
        if not source.shape:
            arrays.fill(target, source)
            return
        shape = [ONE] * (len(target.shape) - len(source.shape)) + source.shape
        fits = emit.all(map(emit.fits, shape, target.shape))
        emit.refuse_unless(fits, lambda: self._mismatch(target.shape, source.shape))
        is_stored = isinstance(source, Stored)
        conditions = [self.is_harmless(source, target)]
        if not is_stored:
            conditions += [emit.same(shape, target.shape), self._is_many(shape)]
        is_direct = emit.all(conditions)
        kind = contiguous(target.type)
        with arrays.hoisting([source], source.shape) as stand_ins:
            with arrays.purpose(Why.OVERLAP_COPY if is_stored else Why.ASSIGNED):
                null = emit.context.get_constant_null(kind)
                copy = Typed(
                    emit.choose(is_direct, lambda: null, lambda: arrays.allocate(kind, shape)), kind
                )
            first = emit.choose(is_direct, lambda: target.array.value, lambda: copy.value)
            arrays.fill(Stored(emit, Typed(first, target.type)), source, stand_ins)
        for holds in emit.cases(is_direct):
            if not holds:
                arrays.fill(target, Stored(emit, copy), is_rare=is_stored)
                emit.drop(copy)

    def _is_many(self, shape: list[Any]) -> Any:
        return self._emit.compare(self._emit.multiply(*shape), ">", WORD(FEW))

    def _mismatch(self, *shapes: list[Any]) -> None:
        """Numba's assignment, up to its test for overlap. By then it has checked the shapes."""
        emit, blocks = self._emit, self._emit.builder.function.blocks
        kinds = [types.Array(types.uint8, len(shape), "C") for shape in shapes]
        target, source = (Typed(hollow(emit, k, s), k) for k, s in zip(kinds, shapes, strict=True))
        earlier = len(blocks)

        def stop(*_: Any) -> None:
            raise _Enough

        with suppress(_Enough), patches.OVERLAP_TEST.intercepting(emit.builder, stop):
            emit.apply(operator.setitem, target, emit.words([]), source)
        for block in blocks[earlier:]:  # it has set some aside for its loops
            if not block.instructions and block is not emit.builder.block:
                ir.IRBuilder(block).unreachable()

    def update(
        self, target: Stored, updated: Node, order: str, unfused: Callable[[], None]
    ) -> None:
        """`updated` has the target as its first operand."""
        other = updated.operands[1]
        conditions = [self.is_harmless(other, target)]
        if other.operands and conditions != [TRUE]:
            conditions.append(self._is_many(target.shape))
        for is_direct in self._emit.cases(self._emit.all(conditions), True):
            if is_direct:
                with self._arrays.hoisting([updated], target.shape) as stand_ins:
                    self._arrays.fill(target, updated, stand_ins, order=order)
            else:
                unfused()

    def set_masked(
        self, target: Stored, mask: Node, source: Node, unfused: Callable[[], None]
    ) -> None:
        """`target[mask] = source`, for a number, or for items that the same mask has selected."""
        selected = Masked(source, mask)
        for is_direct in self._emit.cases(self.is_harmless(selected, target), True):
            if is_direct:
                self._arrays.fill(target, selected, over=mask.shape)
            else:
                unfused()

    def is_harmless(self, source: Node, target: Stored) -> Any:
        in_step = all_of([source], lambda node: isinstance(node, Map))
        elsewhere = all_of(
            [each for each in in_step if each.operands and not isinstance(each, Map)]
        )
        arrays = [each for each in all_of([source]) if isinstance(each, Stored)]
        return self._emit.all(
            [self._may_read(each, target, each not in elsewhere) for each in arrays]
        )

    def _may_read(self, operand: Stored, target: Stored, is_in_step: bool) -> Any:
        emit = self._emit
        if operand.variable and self._are_apart(operand.variable, target.variable):
            return TRUE
        is_same = self._is_same_view(operand, target) if is_in_step else FALSE
        if is_same is TRUE:
            return TRUE
        extents = [*self._extent(operand), *self._extent(target)]
        overlap = arrayobj.extents_may_overlap(emit.context, emit.builder, *extents)  # it is marked
        return emit.any([emit.negate(overlap), is_same, self._is_interleaved(operand, target)])

    def _is_same_view(self, operand: Stored, target: Stored) -> Any:
        emit = self._emit
        if not self._are_kin(operand, target):
            return FALSE
        same = [emit.same(*([each.data, *each.shape, *each.strides] for each in (operand, target)))]
        if not target.type.is_contig:  # with odd strides, two indices could name one item
            spans = list(map(emit.multiply, target.strides[1:], target.shape[1:]))
            least = [*spans, emit.item_size(target.dtype)]
            same += [
                emit.compare(s, ">=", each) for s, each in zip(target.strides, least, strict=True)
            ]
        return emit.all(same)

    def _is_interleaved(self, operand: Stored, target: Stored) -> Any:
        """Whether they are, say, two columns of one matrix. Then no two of their items meet.

        All items of each lie at one place within a period, which is the target's last stride.
        """
        emit, builder = self._emit, self._emit.builder
        if operand.type.is_contig or target.type.is_contig or not self._are_kin(operand, target):
            return FALSE
        size, period = emit.item_size(target.dtype), target.strides[-1]
        distance = builder.sub(*(builder.ptrtoint(each.data, WORD) for each in (operand, target)))
        distance = emit.select(emit.compare(distance, "<", ZERO), builder.neg(distance), distance)
        conditions = [
            emit.compare(distance, ">=", size),
            emit.compare(distance, "<=", builder.sub(period, size)),
        ]
        conditions.append(emit.same(operand.strides, target.strides))
        divisor = emit.select(emit.compare(period, ">", ZERO), period, ONE)
        conditions += [
            emit.compare(builder.srem(s, divisor), "==", ZERO) for s in target.strides[:-1]
        ]
        return emit.all(conditions)

    def _are_kin(self, operand: Stored, target: Stored) -> bool:
        return (operand.dtype, len(operand.shape)) == (target.dtype, len(target.shape))

    def _extent(self, array: Stored) -> Any:
        arguments = array.type, array.fields, array.shape, array.strides, array.data
        return arrayobj.get_array_memory_extents(self._emit.context, self._emit.builder, *arguments)
