"""The code that sizes an array, and that builds one over a raw address."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from nballoc.allocators.dtypes import describe
from nballoc.compiler.language.arrays import (
    build_array,
    constant_text,
    count_bytes,
    extents_of,
    numpy_dtype,
)
from nballoc.jit.arguments import element_type, extents, is_absent, layout


@intrinsic(prefer_literal=True)
def byte_count(_: Any, shape: Any, dtype: Any) -> Any:
    """The bytes of an array, or NEGATIVE or OVERFLOW. Without a dtype, an item is one byte."""
    element = element_type(dtype, types.uint8)

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return count_bytes(context, builder, element, shape, args[0])

    return types.int64(shape, dtype), codegen


def _layout_of(order: Any) -> str:
    """`order` may also be an array to imitate."""
    if isinstance(order, types.Array):
        return "F" if order.layout == "F" else "C"
    return layout(order)


def _wrapper(readonly: bool) -> Any:
    def wrap(_: Any, address: Any, meminfo: Any, shape: Any, dtype: Any, order: Any) -> Any:
        kind = types.Array(element_type(dtype), len(extents(shape)), _layout_of(order), readonly)

        def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
            dimensions = extents_of(context, builder, shape, args[2])
            return build_array(context, builder, kind, args[0], dimensions, args[1])

        return kind(types.int64, types.int64, shape, dtype, order), codegen

    return intrinsic(prefer_literal=True)(wrap)


# (address, meminfo, shape, dtype, order) -> an array that takes over the meminfo's reference.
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
        text = None if is_absent(dtype) else describe(numpy_dtype(element_type(dtype)))
        return constant_text(context, builder, text)

    return types.int64(dtype), codegen
