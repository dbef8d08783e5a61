"""The array constructors and size helpers of all three allocators, for compiled code."""

from typing import Any

import numpy as np
from numba import types

from nballoc.compiler.arrays import OVERFLOW
from nballoc.compiler.intrinsics import unlikely
from nballoc.jit.arguments import element_type, extents, layout, mistake, require_size
from nballoc.jit.arrays import byte_count, dtype_or, wrap
from nballoc.jit.heaps import heap_of, open_heap, raise_failure, refuse
from nballoc.jit.overloading import attribute, helper, method
from nballoc.jit.types import AnyAllocatorType, ArenaType, PieceAllocatorType
from nballoc.kernels.alloc.allocate import ZEROED
from nballoc.kernels.alloc.references import new_array
from nballoc.kernels.arena.bump import bump
from nballoc.kernels.failures import BAD_SIZE
from nballoc.kernels.tables import aligned, meminfo_from


def _counted_array(self: Any, shape: Any, dtype: Any, order: Any, flags: int) -> Any:
    meminfo = new_array(heap_of(self), self._serial, byte_count(shape, dtype), flags)
    if unlikely(meminfo == 0):
        raise_failure(self)
    return wrap(meminfo_from(meminfo).data, meminfo, shape, dtype, order)


def _stacked_array(self: Any, shape: Any, dtype: Any, order: Any, flags: int) -> Any:
    address = bump(heap_of(self), self._serial, byte_count(shape, dtype), flags)
    if unlikely(address == 0):
        raise_failure(self)
    return wrap(address, 0, shape, dtype, order)


method(PieceAllocatorType, "_array")(lambda self, shape, dtype, order, flags: _counted_array)
method(ArenaType, "_array")(lambda self, shape, dtype, order, flags: _stacked_array)


def _check_array(shape: Any, dtype: Any, order: Any) -> None:
    extents(shape)
    element_type(dtype)
    layout(order)


def _check_prototype(array: Any, dtype: Any) -> None:
    if not isinstance(array, types.Array):
        raise mistake(
            "the first argument must be an array", array, "write `empty(shape, dtype)` or `zeros`"
        )
    element_type(dtype)


@method(AnyAllocatorType, "empty")
def _empty(self: Any, shape: Any, dtype: Any = None, order: Any = None) -> Any:
    _check_array(shape, dtype, order)

    def empty(self: Any, shape: Any, dtype: Any = None, order: Any = None) -> Any:
        return self._array(shape, dtype_or(dtype, np.float64), order, 0)

    return empty


@method(AnyAllocatorType, "zeros")
def _zeros(self: Any, shape: Any, dtype: Any = None, order: Any = None) -> Any:
    _check_array(shape, dtype, order)

    def zeros(self: Any, shape: Any, dtype: Any = None, order: Any = None) -> Any:
        return self._array(shape, dtype_or(dtype, np.float64), order, ZEROED)

    return zeros


@method(AnyAllocatorType, "empty_like")
def _empty_like(self: Any, array: Any, dtype: Any = None) -> Any:
    _check_prototype(array, dtype)

    def empty_like(self: Any, array: Any, dtype: Any = None) -> Any:
        return self._array(array.shape, dtype_or(dtype, array.dtype), array, 0)

    return empty_like


@method(AnyAllocatorType, "zeros_like")
def _zeros_like(self: Any, array: Any, dtype: Any = None) -> Any:
    _check_prototype(array, dtype)

    def zeros_like(self: Any, array: Any, dtype: Any = None) -> Any:
        return self._array(array.shape, dtype_or(dtype, array.dtype), array, ZEROED)

    return zeros_like


@helper
def _aligned_or_raise(self: Any, nbytes: int) -> int:
    size = aligned(open_heap(self), nbytes)
    if nbytes < 0 or size < 0:
        refuse(self, BAD_SIZE, nbytes if nbytes < 0 else OVERFLOW, 0)
    return size


@method(AnyAllocatorType, "aligned_size")
def _aligned_size(self: Any, nbytes: Any) -> Any:
    require_size(nbytes)
    return lambda self, nbytes: _aligned_or_raise(self, byte_count(nbytes, None))


@method(AnyAllocatorType, "capacity")
def _capacity(self: Any, count: Any, dtype: Any) -> Any:
    require_size(count)
    element_type(dtype)

    def capacity(self: Any, count: int, dtype: Any) -> int:
        return _aligned_or_raise(self, byte_count(count, dtype_or(dtype, np.float64)))

    return capacity


@attribute(AnyAllocatorType, "limit")
def _limit(self: Any) -> int:
    return open_heap(self).limit


@attribute(AnyAllocatorType, "alignment")
def _alignment(self: Any) -> int:
    return open_heap(self).mask + 1
