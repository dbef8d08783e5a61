"""Pieces, and the calls of `Allocator` and `Pool` that deal in them, for compiled code."""

from typing import Any

from numba import TypingError, types

from nballoc.compiler.language.intrinsics import unlikely
from nballoc.jit import arguments
from nballoc.jit.arguments import element_type, extents, is_absent, mistake, require_size
from nballoc.jit.arrays import byte_count, label_for, wrap, wrap_readonly
from nballoc.jit.heaps import heap_of, open_heap, raise_failure, refuse
from nballoc.jit.overloading import attribute, choice, helper, method
from nballoc.jit.types import PieceAllocatorType, PieceType, make_piece
from nballoc.kernels.admin.statistics import available
from nballoc.kernels.alloc import handles
from nballoc.kernels.alloc.allocate import allocate
from nballoc.kernels.failures import BAD_ITEMSIZE, BAD_SIZE, BAD_VIEW, IS_CLOSED, READ_ONLY, STALE
from nballoc.kernels.tables import LABELLED, PIECE, aligned, block_at, kind_of, meminfo_from, row_of
from nballoc.kinds import BufferKind

_PARAMETER, _CONSTANT = int(BufferKind.PARAMETER), int(BufferKind.CONSTANT)


@helper
def _allocate_piece(self: Any, nbytes: int, label: int, may_be_null: bool) -> Any:
    heap = heap_of(self)
    handle = allocate(heap, self._serial, nbytes, PIECE | (LABELLED if label != 0 else 0))
    if unlikely(handle == 0):
        if not may_be_null or nbytes < 0 or heap.serial != self._serial:
            raise_failure(self)
        return make_piece(self, 0, 0, 0, 0)
    block = block_at(heap, row_of(handle))
    if label != 0:
        block.label = label
    return make_piece(self, handle, block.offset, nbytes, 0)


@method(PieceAllocatorType, "alloc", require_size, element_type)
def _alloc(self: Any, nbytes: int, dtype: Any = None) -> Any:
    return _allocate_piece(self, byte_count(nbytes, dtype), label_for(dtype), False)


@method(PieceAllocatorType, "try_alloc", require_size, element_type)
def _try_alloc(self: Any, nbytes: int, dtype: Any = None) -> Any:
    return _allocate_piece(self, byte_count(nbytes, dtype), label_for(dtype), True)


def _free_handle(self: Any, piece_or_handle: int) -> bool:
    outcome = handles.free_piece(heap_of(self), self._serial, piece_or_handle)
    if unlikely(outcome == handles.FAILED):
        raise_failure(self)
    return outcome == handles.FREED


def _free_piece(self: Any, piece_or_handle: Any) -> bool:
    return self.free(piece_or_handle._handle if piece_or_handle._serial == self._serial else 0)


@choice(PieceAllocatorType, "free")
def _free(self: Any, piece_or_handle: Any) -> Any:
    if isinstance(piece_or_handle, PieceType):
        return _free_piece
    if isinstance(piece_or_handle, types.Array):
        advice = "an array frees itself with its last reference, so leave the call out"
    else:
        advice = "pass what `alloc` gave"
    if not isinstance(piece_or_handle, types.Integer):
        raise mistake("this takes a piece or its handle", piece_or_handle, advice)
    return _free_handle


@method(PieceAllocatorType, "piece", arguments.require_handle)
def _piece(self: Any, handle: int) -> Any:
    heap = open_heap(self)
    if handles.piece_state(heap, handle) == 0:
        refuse(self, STALE, handle, 0)
    block = block_at(heap, row_of(handle))
    nbytes = heap.size if handle == heap.whole else block.nbytes
    found = make_piece(self, handle, block.offset, nbytes, kind_of(block))
    if handles.piece_state(heap, handle) == 0:  # another thread freed it meanwhile
        refuse(self, STALE, handle, 0)
    return found


@attribute(PieceAllocatorType, "size")
def _device_size(self: Any) -> int:
    return open_heap(self).size


@attribute(PieceAllocatorType, "available")
def _available(self: Any) -> int:
    nbytes = available(heap_of(self), self._serial)
    if nbytes < 0:
        refuse(self, IS_CLOSED, 0, 0)
    return nbytes


@attribute(PieceType, "handle")
def _handle(self: Any) -> int:
    return self._handle


@attribute(PieceType, "nbytes")
def _nbytes(self: Any) -> int:
    return self._nbytes


@attribute(PieceType, "size")
def _size(self: Any) -> int:
    return aligned(open_heap(self), self._nbytes)


@attribute(PieceType, "offset")
def _offset(self: Any) -> int:
    return handles.current_offset(open_heap(self), self._handle, self._offset)


@attribute(PieceType, "address")
def _address(self: Any) -> int:
    return self.offset + heap_of(self).base if self._handle != 0 else 0


@attribute(PieceType, "kind")
def _kind(self: Any) -> BufferKind:
    if self._kind == _CONSTANT:
        return BufferKind.CONSTANT
    return BufferKind.PARAMETER if self._kind == _PARAMETER else BufferKind.TEMP


@attribute(PieceType, "is_readonly")
def _is_readonly(self: Any) -> bool:
    return (self._kind == _PARAMETER) | (self._kind == _CONSTANT)


@attribute(PieceType, "is_constant")
def _is_constant(self: Any) -> bool:
    return self._kind == _CONSTANT


def _flat_shape(self: Any, dtype: Any, shape: Any) -> int:
    itemsize = byte_count(1, dtype)
    if itemsize == 0 or self._nbytes % itemsize != 0:
        refuse(self, BAD_ITEMSIZE, itemsize, self._nbytes)
    return self._nbytes // itemsize


def _given_shape(self: Any, dtype: Any, shape: Any) -> Any:
    nbytes = byte_count(shape, dtype)
    if nbytes < 0 or nbytes > self._nbytes:
        refuse(self, BAD_SIZE if nbytes < 0 else BAD_VIEW, nbytes, self._nbytes)
    return shape


@choice(PieceType, "_shape")
def _shape(self: Any, dtype: Any, shape: Any) -> Any:
    return _flat_shape if is_absent(shape) else _given_shape


@helper
def _reference(self: Any) -> int:
    meminfo = handles.reference_piece(heap_of(self), self._serial, self._handle)
    if unlikely(meminfo == 0):
        raise_failure(self)
    return meminfo


def _require_dtype(dtype: Any) -> None:
    if is_absent(dtype):
        raise TypingError(
            "compiled code cannot know the dtype that a piece was made with; "
            "name it, as in `view(np.float64)`, or `np.uint8` for bytes"
        )
    element_type(dtype)


def _require_shape_or_none(shape: Any) -> None:
    if not is_absent(shape):
        extents(shape)


@method(PieceType, "view", _require_dtype, _require_shape_or_none)
def _view(self: Any, dtype: Any = None, shape: Any = None) -> Any:
    if self.is_readonly:
        refuse(self, READ_ONLY, 0, 0)
    checked = self._shape(dtype, shape)
    meminfo = _reference(self)
    return wrap(meminfo_from(meminfo).data, meminfo, checked, dtype, None)


@method(PieceType, "readonly_view", _require_dtype, _require_shape_or_none)
def _readonly_view(self: Any, dtype: Any = None, shape: Any = None) -> Any:
    checked = self._shape(dtype, shape)
    meminfo = _reference(self)
    return wrap_readonly(meminfo_from(meminfo).data, meminfo, checked, dtype, None)
