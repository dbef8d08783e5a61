"""Emit the code that sizes an array, and that builds one over a raw address."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.np import numpy_support

from nballoc.compiler.language.llvm import WORD

# What a computation of a byte count gives in place of one.
NEGATIVE = -1
OVERFLOW = -(2**63)

numpy_dtype = numpy_support.as_dtype


def extents_of(context: Any, builder: Any, shape: Any, value: Any) -> list[Any]:
    """The dimensions as words, for a `shape` type that is an integer or a tuple of them."""
    if not isinstance(shape, types.BaseTuple):
        return [context.cast(builder, value, shape, types.int64)]
    pairs = zip(cgutils.unpack_tuple(builder, value, len(shape)), shape, strict=True)
    return [context.cast(builder, each, kind, types.int64) for each, kind in pairs]


def count_bytes(context: Any, builder: Any, element: Any, shape: Any, value: Any) -> Any:
    """The bytes of an array, or NEGATIVE or OVERFLOW."""
    total = WORD(context.get_abi_sizeof(context.get_data_type(element)))
    is_empty = is_negative = overflows = cgutils.false_bit
    kinds = list(shape) if isinstance(shape, types.BaseTuple) else [shape]
    for extent, kind in zip(extents_of(context, builder, shape, value), kinds, strict=True):
        wraps = builder.icmp_signed("<", extent, WORD(0))
        if kind.signed:
            is_negative = builder.or_(is_negative, wraps)
        else:
            overflows = builder.or_(overflows, wraps)
        if len(kinds) > 1:  # the strides of an empty array must not overflow either
            is_zero = cgutils.is_null(builder, extent)
            is_empty = builder.or_(is_empty, is_zero)
            extent = builder.select(is_zero, WORD(1), extent)
        total, carry = cgutils.unpack_tuple(builder, builder.smul_with_overflow(total, extent), 2)
        overflows = builder.or_(overflows, carry)
    total = builder.select(is_empty, WORD(0), total)
    is_bad = builder.or_(is_negative, overflows)
    result = cgutils.alloca_once_value(builder, total)
    with cgutils.if_unlikely(builder, is_bad):
        builder.store(builder.select(is_negative, WORD(NEGATIVE), WORD(OVERFLOW)), result)
    return builder.load(result)


def build_array(
    context: Any, builder: Any, kind: Any, address: Any, shape: list[Any], meminfo: Any
) -> Any:
    """A contiguous array of type `kind`, which takes over one reference to `meminfo` (or 0)."""
    array = context.make_array(kind)(context, builder)
    itemsize = WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
    step = 1 if kind.layout == "F" else -1
    strides, stride = [], itemsize
    for extent in shape[::step]:
        strides.append(stride)
        stride = builder.mul(stride, extent)
    context.populate_array(
        array,
        data=builder.inttoptr(address, array.data.type),
        shape=shape,
        strides=strides[::step],
        itemsize=itemsize,
        meminfo=builder.inttoptr(meminfo, array.meminfo.type),
    )
    return array._getvalue()


def constant_text(context: Any, builder: Any, text: str | None) -> Any:
    """The address of a C string in the function's own data, or 0 for None."""
    if text is None:
        return WORD(0)
    return builder.ptrtoint(context.insert_const_string(builder.module, text), WORD)
