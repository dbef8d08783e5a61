"""The code that sizes an array, and that builds one over a raw address."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype

from nballoc.allocators.arrays import describe
from nballoc.jit.arguments import element_type, extents, is_absent, layout
from nballoc.kernels.failures import NEGATIVE, OVERFLOW
from nballoc.kernels.intrinsics import build_array

_WORD = ir.IntType(64)


def _unpack(context: Any, builder: Any, shape: Any, value: Any) -> list[Any]:
    is_tuple = isinstance(shape, types.BaseTuple)
    values = cgutils.unpack_tuple(builder, value, len(shape)) if is_tuple else [value]
    pairs = zip(values, extents(shape), strict=True)
    return [context.cast(builder, each, kind, types.int64) for each, kind in pairs]


def _item_bytes(context: Any, element: Any) -> int:
    return int(context.get_abi_sizeof(context.get_data_type(element)))


@intrinsic(prefer_literal=True)
def byte_count(_: Any, shape: Any, dtype: Any) -> Any:
    """The bytes of an array, or NEGATIVE or OVERFLOW. Without a dtype, an item is one byte."""
    element = element_type(dtype, types.uint8)

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        total = _WORD(_item_bytes(context, element))
        is_empty = is_negative = overflows = cgutils.false_bit
        dimensions = _unpack(context, builder, shape, args[0])
        for extent, kind in zip(dimensions, extents(shape), strict=True):
            wraps = builder.icmp_signed("<", extent, _WORD(0))
            if kind.signed:
                is_negative = builder.or_(is_negative, wraps)
            else:
                overflows = builder.or_(overflows, wraps)
            if len(dimensions) > 1:  # the strides of an empty array must not overflow either
                is_zero = cgutils.is_null(builder, extent)
                is_empty = builder.or_(is_empty, is_zero)
                extent = builder.select(is_zero, _WORD(1), extent)
            total, carry = cgutils.unpack_tuple(
                builder, builder.smul_with_overflow(total, extent), 2
            )
            overflows = builder.or_(overflows, carry)
        total = builder.select(is_empty, _WORD(0), total)
        is_bad = builder.or_(is_negative, overflows)
        result = cgutils.alloca_once_value(builder, total)
        with cgutils.if_unlikely(builder, is_bad):
            builder.store(builder.select(is_negative, _WORD(NEGATIVE), _WORD(OVERFLOW)), result)
        return builder.load(result)

    return types.int64(shape, dtype), codegen


def _layout_of(order: Any) -> str:
    """`order` may also be an array to imitate."""
    if isinstance(order, types.Array):
        return "F" if order.layout == "F" else "C"
    return layout(order)


def _wrapper(readonly: bool) -> Any:
    def wrap(_: Any, address: Any, pin: Any, shape: Any, dtype: Any, order: Any) -> Any:
        kind = types.Array(element_type(dtype), len(extents(shape)), _layout_of(order), readonly)

        def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
            dimensions = _unpack(context, builder, shape, args[2])
            return build_array(context, builder, kind, args[0], dimensions, args[1])

        return kind(types.int64, types.int64, shape, dtype, order), codegen

    return intrinsic(prefer_literal=True)(wrap)


# (address, pin, shape, dtype, order) -> an array that takes over the pin's reference.
wrap = _wrapper(readonly=False)
wrap_readonly = _wrapper(readonly=True)


@intrinsic(prefer_literal=True)
def dtype_or(_: Any, dtype: Any, default: Any) -> Any:
    """`dtype` as a dtype object, or `default` if it is None."""
    kind = types.DType(element_type(dtype, element_type(default)))
    return kind(dtype, default), lambda context, *_: context.get_dummy_value()


@intrinsic(prefer_literal=True)
def label_for(_: Any, dtype: Any) -> Any:
    """The address of a dtype's description, for a block's `label`; 0 for None."""

    def codegen(context: Any, builder: Any, *_: Any) -> Any:
        if is_absent(dtype):
            return _WORD(0)
        text = describe(as_dtype(element_type(dtype)))
        return builder.ptrtoint(context.insert_const_string(builder.module, text), _WORD)

    return types.int64(dtype), codegen
