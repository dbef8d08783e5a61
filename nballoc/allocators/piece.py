"""`MemoryPiece`: the user's object for an allocation."""

from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from nballoc.allocators.arrays import Array, Shape, as_dtype, as_shape, byte_count, raw_bytes
from nballoc.allocators.failures import error_for, last_error
from nballoc.compiler.runtime.numpy_handler import unhooked
from nballoc.kernels import failures
from nballoc.kernels.admin import entries
from nballoc.kinds import BufferKind
from nballoc.units import format_bytes


class MemoryPiece:
    """One allocation of an `Allocator` or a `Pool`, which alone make these objects.

    It is freed by `free` or by leaving `with`, never by garbage collection. The null piece,
    which `try_alloc` gives in place of an error, is falsy.
    """

    __slots__ = ("_allocator", "_handle", "_is_freed", "_kind", "_nbytes", "_offset")
    _numba_type_: ClassVar[Any]

    _allocator: Any  # the Allocator or Pool
    _handle: int
    _is_freed: bool  # `free` has freed this very object
    _kind: int
    _nbytes: int
    _offset: int

    @property
    def handle(self) -> int:
        """The int64 that names this allocation; 0 for the null piece."""
        return self._handle

    @property
    def offset(self) -> int:
        """Where the piece now starts in its device. `compact` changes it."""
        allocator = self._allocator
        allocator._require_open()
        self._offset = entries.locate_piece.call(allocator._address, self._handle, self._offset)
        return self._offset

    @property
    def address(self) -> int:
        """The absolute address, or 0 for the null piece. It does not keep the block alive."""
        return self._allocator._base + self.offset if self._handle else 0

    @property
    def size(self) -> int:
        """`nbytes`, rounded up to the alignment."""
        return self._allocator.aligned_size(self._nbytes)

    @property
    def nbytes(self) -> int:
        """The bytes that were asked for."""
        return self._nbytes

    @property
    def kind(self) -> BufferKind:
        return BufferKind(self._kind)

    @property
    def is_readonly(self) -> bool:
        return self._kind in (BufferKind.PARAMETER, BufferKind.CONSTANT)

    @property
    def is_constant(self) -> bool:
        return self._kind == BufferKind.CONSTANT

    def view(self, dtype: Any = None, shape: Any = None) -> Array:
        """An array over the piece, which keeps the block alive until the array and its slices die.

        Without arguments it has the dtype and shape that the piece was made with. It is
        read-only if the piece is.
        """
        return self._view(dtype, shape, self.is_readonly)

    def readonly_view(self, dtype: Any = None, shape: Any = None) -> Array:
        """Like `view`, but the array cannot be made writable."""
        return self._view(dtype, shape, readonly=True)

    def _view(self, dtype: Any, shape: Any, readonly: bool) -> Array:
        allocator = self._allocator
        memory = entries.view_piece.call(allocator._address, allocator._serial, self._handle)
        if memory is None:
            raise last_error()
        dtype, shape = self._layout(dtype, shape)
        if readonly:
            memory = raw_bytes(memory.data, self._nbytes, memory, readonly=True)
        return np.ndarray(shape, dtype, memory)

    def _layout(self, dtype: Any, shape: Any) -> tuple[np.dtype[Any], Shape]:
        if dtype is None:
            dtype, own_shape = self._allocator._layout_of(self._handle)
            shape = own_shape if shape is None else shape
        dtype = as_dtype(dtype)
        if shape is None:
            if dtype.itemsize == 0 or self._nbytes % dtype.itemsize:
                raise error_for(failures.BAD_ITEMSIZE, dtype.itemsize, self._nbytes)
            shape = self._nbytes // dtype.itemsize
        shape = as_shape(shape)
        if byte_count(shape, dtype) > self._nbytes:
            raise error_for(failures.BAD_VIEW, byte_count(shape, dtype), self._nbytes)
        return dtype, shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        array = self.view()
        return np.array(array, dtype) if copy else np.asarray(array, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        """Takes the arguments of NumPy's method. A `TypeError` would tell the caller to retry."""
        if self._allocator._storage.device.kind == "cuda":
            raise BufferError(
                "a piece of a CUDA device cannot be exported through DLPack; "
                "use its __cuda_array_interface__, as `cupy.asarray(piece)` does"
            )
        if options.get("dl_device") not in (None, self.__dlpack_device__()):
            raise BufferError(f"a host piece cannot be exported to device {options['dl_device']}")
        return self.view().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        device = self._allocator._storage.device
        return (2 if device.kind == "cuda" else 1), device.index

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        device: Any = self._allocator._storage.device
        if device.kind != "cuda":
            raise AttributeError("only a piece of a CUDA device has __cuda_array_interface__")
        self._allocator.piece(self._handle)
        dtype, shape = self._layout(None, None)
        return {
            "version": 3,
            "shape": shape + dtype.shape,
            "typestr": dtype.base.str,
            "descr": dtype.base.descr,
            "data": (self.address if self._nbytes else 0, False),
            "strides": None,
            "stream": device._stream,
        }

    def __bool__(self) -> bool:
        return self._handle != 0

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, MemoryPiece):
            return NotImplemented
        return self._allocator is other._allocator and self._handle == other._handle

    def __hash__(self) -> int:
        return hash(self._handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not (self._is_freed or self._allocator.closed):
            self._allocator.free(self._handle)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a MemoryPiece cannot be copied or pickled; use its `view()` or `handle`")

    def __repr__(self) -> str:
        if not self._handle:
            return "<MemoryPiece null>"
        is_live = self._allocator._is_live(self._handle)
        place = f"at offset {self.offset}" if is_live else "freed"
        return f"<MemoryPiece {self.kind.name.lower()}, {format_bytes(self._nbytes)}, {place}>"

    @unhooked
    def _repr_html_(self) -> str:
        from nballoc.allocators.displays import piece_html

        return piece_html(self)


def make_piece(allocator: Any, handle: int, offset: int, nbytes: int, kind: int) -> MemoryPiece:
    piece = MemoryPiece()
    piece._allocator = allocator
    piece._handle = handle
    piece._offset = offset
    piece._nbytes = nbytes
    piece._kind = kind
    piece._is_freed = False
    return piece
