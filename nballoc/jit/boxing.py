"""How allocators and pieces cross into and out of compiled code."""

from typing import Any

from numba.extending import as_numba_type, typeof_impl

from nballoc.allocators.arena import Arena
from nballoc.allocators.base import BaseAllocator
from nballoc.allocators.failures import by_serial, closed
from nballoc.allocators.piece import MemoryPiece, make_piece
from nballoc.allocators.piece_allocator import PieceAllocator
from nballoc.compiler.extending import boxing
from nballoc.jit.overloading import typed
from nballoc.jit.types import ARENA, CLASSES, PIECE, PIECE_ALLOCATOR, AnyAllocatorType, PieceType
from nballoc.kernels.tables import HEAP

typeof_impl.register(PieceAllocator, lambda *_: typed(PIECE_ALLOCATOR))
typeof_impl.register(Arena, lambda *_: typed(ARENA))
for _kind, _classes in CLASSES.items():
    for _class in _classes:
        as_numba_type.register(_class, _kind)  # for the annotations of a jitclass


@typeof_impl.register(MemoryPiece)
def _typeof_piece(*_: Any) -> Any:
    """From now on the dispatcher reads the attribute, in C, which is faster than `typeof`."""
    MemoryPiece._numba_type_ = typed(PIECE)
    return PIECE


def _from_fields(_: int, serial: int, *piece_fields: int) -> BaseAllocator | MemoryPiece:
    allocator: Any = by_serial.get(serial)
    if allocator is None:
        raise closed()
    return make_piece(allocator, *piece_fields) if piece_fields else allocator


def _to_fields(value: Any) -> tuple[int, ...]:
    if isinstance(value, MemoryPiece):
        own = (value._handle, value._offset, value._nbytes, value._kind)
        return *_to_fields(value._allocator), *own
    return value._address, value._serial


boxing.unbox_from_address(AnyAllocatorType, "_address", HEAP.fields["identity"][1])  # type: ignore[index]
boxing.unbox_by_calling(PieceType, _to_fields)
for _type in (AnyAllocatorType, PieceType):
    boxing.box_by_calling(_type, _from_fields)
    boxing.freeze_globals(_type, _to_fields)
