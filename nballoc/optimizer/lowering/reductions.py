"""Reduce an array expression without making it. Each fold does Numba's operations, in its order."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils

from nballoc.compiler.language.llvm import WORD
from nballoc.optimizer.lowering.expressions import Expression

_ALIASES = {"amin": "min", "amax": "max"}
NAMES = {"sum", "prod", "mean", "min", "max", "argmin", "argmax", "any", "all", *_ALIASES}


def reduce(
    lowerer: Any, name: str, source: Expression, result: Any, of_nothing: Callable[[], Any]
) -> Any:
    """A value of the type `result`. `of_nothing` emits Numba's answer, or error, for no items."""
    context, builder, name = lowerer.context, lowerer.builder, _ALIASES.get(name, name)
    if name in ("any", "all", "sum", "prod"):
        total = _fold(lowerer, source, result, int(name in ("all", "prod")), name)
        source.end()
        return total
    answer = cgutils.alloca_once(builder, context.get_value_type(result))
    with builder.if_else(cgutils.is_null(builder, source.size), likely=False) as (empty, filled):
        with empty:
            source.end()
            builder.store(of_nothing(), answer)
        with filled:
            find = _mean if name == "mean" else _extreme
            builder.store(context.cast(builder, *find(lowerer, name, source), result), answer)
            source.end()
    return builder.load(answer)


def _fold(lowerer: Any, source: Expression, kind: Any, start: int, name: str) -> Any:
    context, builder, is_float = lowerer.context, lowerer.builder, isinstance(kind, types.Float)
    combine = {
        "sum": builder.fadd if is_float else builder.add,
        "prod": builder.fmul if is_float else builder.mul,
        "any": builder.or_,
        "all": builder.and_,
    }[name]
    total = cgutils.alloca_once_value(builder, context.get_constant(kind, start))

    def consume(_: Any, value: Any) -> None:
        item = context.cast(builder, value, source.type.dtype, kind)
        builder.store(combine(builder.load(total), item), total)

    source.for_each(consume, is_ordered=is_float)
    return builder.load(total)


def _mean(lowerer: Any, _: str, source: Expression) -> tuple[Any, Any]:
    context, builder, item = lowerer.context, lowerer.builder, source.type.dtype
    kind = item if isinstance(item, types.Float) else types.float64
    total = context.cast(builder, _fold(lowerer, source, kind, 0, "sum"), kind, types.float64)
    return builder.fdiv(total, builder.sitofp(source.size, total.type)), types.float64


def _extreme(lowerer: Any, name: str, source: Expression) -> tuple[Any, Any]:
    """The first of the least or greatest items, or the first NaN; or else the position of that."""
    context, builder, kind = lowerer.context, lowerer.builder, source.type.dtype
    is_min, is_float = name.endswith("min"), isinstance(kind, types.Float)
    # Under `fastmath` no comparison may see an infinity, so floats start from their first item.
    start = 0 if is_float else kind.maxval if is_min else kind.minval
    best = cgutils.alloca_once_value(builder, context.get_constant(kind, start))
    position, count = (cgutils.alloca_once_value(builder, WORD(0)) for _ in range(2))

    def consume(_: Any, value: Any) -> None:
        so_far, seen = builder.load(best), builder.load(count)
        is_first = cgutils.is_null(builder, seen) if is_float else cgutils.false_bit
        compare = builder.icmp_signed if getattr(kind, "signed", False) else builder.icmp_unsigned
        beats = (builder.fcmp_unordered if is_float else compare)(
            "<" if is_min else ">", value, so_far
        )
        # A branch, since a select would make each item wait for the one before.
        with builder.if_then(builder.or_(beats, is_first), likely=False):
            is_number = builder.fcmp_ordered("==", so_far, so_far) if is_float else cgutils.true_bit
            with builder.if_then(is_number):
                builder.store(value, best)
                builder.store(seen, position)
        builder.store(builder.add(seen, WORD(1)), count)

    source.for_each(consume, is_ordered=is_float or name.startswith("arg"))
    if name.startswith("arg"):
        return builder.load(position), types.intp
    return builder.load(best), kind
