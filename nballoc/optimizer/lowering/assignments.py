"""Compute an array expression straight into the array that it is assigned or added to."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np import arrayobj

from nballoc.compiler.language.arrays import build_array
from nballoc.compiler.language.llvm import WORD, call
from nballoc.optimizer.lowering.expressions import Expression
from nballoc.optimizer.markers import OVERLAP

_FEW = 16  # so few items are quicker through the frame than the test for overlap is


def marked_overlap(builder: Any, answer: Any, address: Any, other: Any) -> Any:
    """`answer`, unless the analysis finds that the two addresses are in different arrays."""
    result = call(builder, OVERLAP, ir.IntType(1), answer, address, other)
    result.callee.attributes.add("readnone")
    result.callee.attributes.add("nounwind")
    return result


def assign(
    lowerer: Any,
    source: Expression,
    target: tuple[Any, Any],
    operation: Any,
    unfused: Callable[[], None],
) -> None:
    """Emit `target[...] = source`, or `operation(target, source)` in place.

    `target` is a type and a value.
    Writing early changes nothing if no later item reads what was written. That holds if every
    operand lies apart from the target, or is the very same view. Otherwise `unfused` runs.
    """
    context, builder, (kind, value) = lowerer.context, lowerer.builder, target
    array = context.make_array(kind)(context, builder, value)
    conditions = [builder.icmp_signed(">", source.size, WORD(_FEW))]
    conditions += _equal(builder, cgutils.unpack_tuple(builder, array.shape), source.shape)
    conditions += [_is_harmless(context, builder, operand, target) for operand in source.arrays]

    def consume(indices: list[Any], item: Any) -> None:
        pointer = cgutils.get_item_pointer(context, builder, kind, array, indices)
        if operation is None:
            item = context.cast(builder, item, source.type.dtype, kind.dtype)
            arrayobj.store_item(context, builder, kind, item, pointer)
        else:
            _update(context, builder, operation, (kind.dtype, pointer), (source.type.dtype, item))

    with builder.if_else(_all(builder, conditions)) as (fused, otherwise):
        with fused:
            source.for_each(consume, is_ordered=False)
            source.end()
        with otherwise:
            unfused()


def _update(context: Any, builder: Any, operation: Any, cell: Any, item: Any) -> None:
    """Run Numba's in-place ufunc on one item, as arrays of no dimensions, to get its casts."""
    data = context.get_value_as_data(builder, *item)
    pairs = cell, (item[0], cgutils.alloca_once_value(builder, data))
    kinds = [types.Array(dtype, 0, "C") for dtype, _ in pairs]
    arrays = [
        build_array(context, builder, kind, builder.ptrtoint(pointer, WORD), [], WORD(0))
        for kind, (_, pointer) in zip(kinds, pairs, strict=True)
    ]
    context.get_function(operation, kinds[0](*kinds))(builder, arrays)


def _is_harmless(context: Any, builder: Any, operand: Any, target: Any) -> Any:
    one, other = (context.make_array(kind)(context, builder, v) for kind, v in (operand, target))
    extents = [
        *_extent(context, builder, operand[0], one),
        *_extent(context, builder, target[0], other),
    ]
    overlap = arrayobj.extents_may_overlap(context, builder, *extents)  # which the lowerer marks
    kind = target[0]
    if (operand[0].dtype, operand[0].ndim) != (kind.dtype, kind.ndim):
        return builder.not_(overlap)
    same = _equal(builder, _description(builder, one), _description(builder, other))
    if not kind.is_contig:  # with odd strides, two indices could name one item
        strides = cgutils.unpack_tuple(builder, other.strides)
        spans = [builder.mul(*pair) for pair in zip(strides, _shape(builder, other), strict=True)]
        least = [*spans[1:], other.itemsize]
        same += [builder.icmp_signed(">=", *pair) for pair in zip(strides, least, strict=True)]
    return builder.or_(builder.not_(overlap), _all(builder, same))


def _shape(builder: Any, array: Any) -> list[Any]:
    return cgutils.unpack_tuple(builder, array.shape)


def _description(builder: Any, array: Any) -> list[Any]:
    return [array.data, *_shape(builder, array), *cgutils.unpack_tuple(builder, array.strides)]


def _extent(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    shape, strides = _shape(builder, array), cgutils.unpack_tuple(builder, array.strides)
    return arrayobj.get_array_memory_extents(
        context, builder, kind, array, shape, strides, array.data
    )


def _equal(builder: Any, first: Any, second: Any) -> list[Any]:
    return [builder.icmp_unsigned("==", *pair) for pair in zip(first, second, strict=True)]


def _all(builder: Any, conditions: list[Any]) -> Any:
    result = cgutils.true_bit
    for condition in conditions:
        result = builder.and_(result, condition)
    return result
