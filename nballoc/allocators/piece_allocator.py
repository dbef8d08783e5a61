"""What `Allocator` and `Pool` have in common: pieces, and arrays that free themselves."""

import warnings
from typing import Any

import numpy as np

from nballoc.activity.bus import LISTENERS
from nballoc.allocators.arrays import Array, Shape, as_dtype, byte_count
from nballoc.allocators.base import BaseAllocator
from nballoc.allocators.dtypes import dtype_of
from nballoc.allocators.failures import error_for, last_error
from nballoc.allocators.piece import MemoryPiece, make_piece
from nballoc.allocators.subclasses import plain_array
from nballoc.allocators.usual_arrays import usual_array
from nballoc.compiler.language.arrays import OVERFLOW
from nballoc.errors import AllocationError, DoubleFreeError
from nballoc.kernels import failures
from nballoc.kernels.admin import lifecycle, statistics
from nballoc.kernels.admin.entries import allocate_array, allocate_piece, free_handle, is_piece
from nballoc.kernels.alloc.allocate import TENTATIVE, ZEROED
from nballoc.kernels.tables import KIND_MASK, KIND_SHIFT, LABELLED, PIECE, ROW_MASK
from nballoc.kinds import BufferKind
from nballoc.units import INT64_MAX, as_count, as_integer, format_bytes

_LEAKS_LISTED = 10
_TRY_ZEROED = TENTATIVE | ZEROED


class PieceAllocator(BaseAllocator):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        # By row, for the pieces that Python made with a dtype: the handle, dtype and shape.
        self._layouts: dict[int, tuple[int, np.dtype[Any], Shape]] = {}

    @property
    def size(self) -> int:
        """The bytes obtained from the device."""
        self._require_open()
        return int(self._heap["size"])

    @property
    def available(self) -> int:
        """The bytes of `size` that no allocation holds."""
        return self._call(statistics.available)

    def empty(self, shape: Any, dtype: Any = np.float64, order: str = "C") -> Array:
        """Like `np.empty`."""
        array = usual_array.call(self._address, self._serial, shape, dtype, order, TENTATIVE)
        return self._array(shape, dtype, order, 0) if array is None else array

    def zeros(self, shape: Any, dtype: Any = np.float64, order: str = "C") -> Array:
        """Like `np.zeros`."""
        array = usual_array.call(self._address, self._serial, shape, dtype, order, _TRY_ZEROED)
        return self._array(shape, dtype, order, ZEROED) if array is None else array

    def alloc(self, nbytes: int, dtype: Any = None) -> MemoryPiece:
        """A piece of `nbytes` bytes or, given a dtype, of that many items.

        Raises `AllocationError` if there is no room.
        """
        if dtype is not None:
            return self._alloc_items((as_count(nbytes, "count"),), as_dtype(dtype), BufferKind.TEMP)
        if type(nbytes) is not int:
            nbytes = as_count(nbytes, "nbytes")
        try:
            handle, offset = allocate_piece.call(self._address, self._serial, nbytes, PIECE)
        except OverflowError:
            raise error_for(failures.BAD_SIZE, -1 if nbytes < 0 else OVERFLOW) from None
        if not handle:
            raise self._failure()
        if LISTENERS:
            self._deliver()
        piece = MemoryPiece()  # `make_piece`, without the call
        piece._allocator, piece._handle, piece._offset = self, handle, offset
        piece._nbytes, piece._kind, piece._is_freed = nbytes, 0, False
        return piece

    def _alloc_items(self, shape: Shape, dtype: np.dtype[Any], kind: BufferKind) -> MemoryPiece:
        nbytes, use = byte_count(shape, dtype), PIECE | (kind << KIND_SHIFT)
        handle, offset = allocate_piece.call(self._address, self._serial, nbytes, use)
        if not handle:
            raise self._failure()
        self._layouts[handle & ROW_MASK] = handle, dtype, shape
        self._deliver()
        return make_piece(self, handle, offset, nbytes, int(kind))

    def try_alloc(self, nbytes: int, dtype: Any = None) -> MemoryPiece:
        """Like `alloc`, but gives a falsy null piece if there is no room."""
        try:
            return self.alloc(nbytes, dtype)
        except AllocationError:
            return make_piece(self, 0, 0, 0, 0)

    def free(self, piece_or_handle: MemoryPiece | int) -> bool:
        """Free a piece, or the piece of a handle. Returns whether it was live here.

        The block is reused once its last view has died. Raises `DoubleFreeError` for a piece
        object that `free` has already freed.
        """
        piece = piece_or_handle
        if type(piece) is not MemoryPiece:
            return self._free_handle(_as_handle(piece))
        if piece._allocator is not self:
            return self._free_handle(0)
        if piece._is_freed:
            raise DoubleFreeError(f"this piece of {format_bytes(piece.nbytes)} is already freed")
        outcome = free_handle.call(self._address, self._serial, piece._handle)
        if outcome < 0:
            raise last_error()
        piece._is_freed = was_live = outcome > 0
        if LISTENERS:
            self._deliver()
        return was_live

    def _free_handle(self, handle: int) -> bool:
        outcome = free_handle.call(self._address, self._serial, handle)
        if outcome < 0:
            raise last_error()
        self._deliver()
        return bool(outcome)

    def piece(self, handle: int) -> MemoryPiece:
        """The piece of a live handle. Any other handle is a `ValueError`."""
        checked = _as_handle(handle)
        self._require_open()
        if self._is_live(checked):
            block = self._storage.block(checked)
            nbytes = self.size if checked == self._heap["whole"] else int(block["nbytes"])
            kind = (int(block["stamp"]) & KIND_MASK) >> KIND_SHIFT
            piece = make_piece(self, checked, int(block["offset"]), nbytes, kind)
            if self._is_live(checked):  # or else another thread freed it meanwhile
                return piece
        raise error_for(failures.STALE, handle)

    def constant(self, array: Any) -> MemoryPiece:
        """A read-only piece of kind `CONSTANT` that holds a copy of `array`."""
        return self._copy_in(array, BufferKind.CONSTANT)

    def parameter(self, array: Any) -> MemoryPiece:
        """A read-only piece of kind `PARAMETER` that holds a copy of `array`."""
        return self._copy_in(array, BufferKind.PARAMETER)

    def _copy_in(self, values: Any, kind: BufferKind) -> MemoryPiece:
        self._require_bytes()
        array = plain_array(values, stacklevel=3)
        piece = self._alloc_items(array.shape, as_dtype(array.dtype), kind)
        try:
            piece._view(array.dtype, array.shape, readonly=False)[...] = array
        except BaseException:
            self.free(piece)
            raise
        return piece

    def clear(self) -> None:
        """Free every piece. Blocks that arrays point into stay until those die."""
        self._call(lifecycle.clear)
        self._layouts.clear()

    def close(self) -> None:
        """Free the memory. Arrays that are still alive stay valid.

        In debug mode, warns about the pieces that were never freed.
        """
        leaks = self.allocations if self._heap["debug"] and not self.closed else None
        super().close()
        if leaks is not None and leaks["handle"].any():
            warnings.warn(self._describe_leaks(leaks[leaks["handle"] != 0]), RuntimeWarning, 2)

    def _describe_leaks(self, leaks: Any) -> str:
        listed = [
            f"{each['nbytes']} bytes at offset {each['offset']}" for each in leaks[:_LEAKS_LISTED]
        ]
        if len(leaks) > _LEAKS_LISTED:
            listed.append(f"and {len(leaks) - _LEAKS_LISTED} more")
        total = format_bytes(leaks["nbytes"].sum())
        return f"{self._name} leaked {total} in {len(leaks)} piece(s): {', '.join(listed)}"

    def _memory(self, nbytes: int, flags: int) -> Any:
        return allocate_array.call(self._address, self._serial, nbytes, flags)

    def _is_live(self, handle: int) -> bool:
        return not self.closed and is_piece.call(self._address, handle)

    def _layout_of(self, handle: int) -> tuple[np.dtype[Any], Shape | None]:
        """The dtype that a live piece was made with, and its shape if Python gave one."""
        layout = self._layouts.get(handle & ROW_MASK)
        if layout is not None and layout[0] == handle:
            return layout[1:]
        block = self._storage.block(handle)
        label = int(block["label"]) if block["stamp"] & LABELLED else 0
        return dtype_of(label), None

    def _require_bytes(self) -> None:
        if not self._heap["has_bytes"]:
            raise error_for(failures.NO_BYTES)


def _as_handle(value: Any) -> int:
    handle = as_integer(value, "a piece or its handle")
    return handle if 0 < handle <= INT64_MAX else 0
