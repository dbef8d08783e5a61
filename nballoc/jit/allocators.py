"""The array constructors and sizes of all allocators, and an arena's marks, for compiled code."""

from typing import Any

import numpy as np
from numba import types

from nballoc.compiler.language.arrays import OVERFLOW
from nballoc.compiler.language.intrinsics import unlikely
from nballoc.jit.arguments import element_type, extents, layout, mistake, require_mark, require_size
from nballoc.jit.arrays import byte_count, dtype_or, wrap
from nballoc.jit.heaps import heap_of, open_heap, raise_failure, refuse
from nballoc.jit.overloading import attribute, choice, helper, method
from nballoc.jit.types import AnyAllocatorType, ArenaType, PieceAllocatorType
from nballoc.kernels.alloc.allocate import ZEROED
from nballoc.kernels.alloc.references import new_array
from nballoc.kernels.arena.bump import bump, mark as mark_stack, rewind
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


choice(PieceAllocatorType, "_array")(lambda self, shape, dtype, order, flags: _counted_array)
choice(ArenaType, "_array")(lambda self, shape, dtype, order, flags: _stacked_array)


def _require_array(array: Any) -> None:
    if not isinstance(array, types.Array):
        advice = "write `empty(shape, dtype)` or `zeros`"
        raise mistake("the first argument must be an array", array, advice)


@method(AnyAllocatorType, "empty", extents, element_type, layout)
def _empty(self: Any, shape: Any, dtype: Any = None, order: Any = None) -> Any:
    return self._array(shape, dtype_or(dtype, np.float64), order, 0)


@method(AnyAllocatorType, "zeros", extents, element_type, layout)
def _zeros(self: Any, shape: Any, dtype: Any = None, order: Any = None) -> Any:
    return self._array(shape, dtype_or(dtype, np.float64), order, ZEROED)


@method(AnyAllocatorType, "empty_like", _require_array, element_type)
def _empty_like(self: Any, array: Any, dtype: Any = None) -> Any:
    return self._array(array.shape, dtype_or(dtype, array.dtype), array, 0)


@method(AnyAllocatorType, "zeros_like", _require_array, element_type)
def _zeros_like(self: Any, array: Any, dtype: Any = None) -> Any:
    return self._array(array.shape, dtype_or(dtype, array.dtype), array, ZEROED)


@helper
def _aligned_or_raise(self: Any, nbytes: int) -> int:
    size = aligned(open_heap(self), nbytes)
    if nbytes < 0 or size < 0:
        refuse(self, BAD_SIZE, nbytes if nbytes < 0 else OVERFLOW, 0)
    return size


@method(AnyAllocatorType, "aligned_size", require_size)
def _aligned_size(self: Any, nbytes: int) -> int:
    return _aligned_or_raise(self, byte_count(nbytes, None))


@method(AnyAllocatorType, "capacity", require_size, element_type)
def _capacity(self: Any, count: int, dtype: Any) -> int:
    return _aligned_or_raise(self, byte_count(count, dtype_or(dtype, np.float64)))


@attribute(AnyAllocatorType, "limit")
def _limit(self: Any) -> int:
    return open_heap(self).limit


@attribute(AnyAllocatorType, "alignment")
def _alignment(self: Any) -> int:
    return open_heap(self).mask + 1


@method(ArenaType, "mark")
def _mark(self: Any) -> int:
    name = mark_stack(heap_of(self), self._serial)
    if unlikely(name == 0):
        raise_failure(self)
    return name


@method(ArenaType, "release", require_mark)
def _release(self: Any, mark: int) -> None:
    if unlikely(rewind(heap_of(self), self._serial, mark) == 0):
        raise_failure(self)
