"""How allocators and pieces cross into and out of compiled code."""

import ctypes
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_constant
from numba.extending import NativeValue, as_numba_type, box, typeof_impl, unbox

from nballoc.allocators.allocator import Allocator
from nballoc.allocators.arena import Arena
from nballoc.allocators.base import BaseAllocator, by_serial
from nballoc.allocators.failures import closed
from nballoc.allocators.piece import MemoryPiece, make_piece
from nballoc.allocators.pieces import PieceAllocator
from nballoc.allocators.pool import Pool
from nballoc.jit.types import ARENA, PIECE, PIECE_ALLOCATOR, AnyAllocatorType, PieceType
from nballoc.kernels.compiler import immortal, symbol_pointer
from nballoc.kernels.tables import HEAP

CLASSES = {PIECE_ALLOCATOR: (Pool, Allocator), ARENA: (Arena,), PIECE: (MemoryPiece,)}

_WORD = ir.IntType(64)
_IDENTITY_OFFSET = HEAP.fields["identity"][1]  # type: ignore[index]

typeof_impl.register(PieceAllocator, lambda *_: PIECE_ALLOCATOR)
typeof_impl.register(Arena, lambda *_: ARENA)
for _kind, _classes in CLASSES.items():
    for _class in _classes:
        as_numba_type.register(_class, _kind)  # for the annotations of a jitclass
MemoryPiece._numba_type_ = PIECE  # the dispatcher reads this in C, which is faster than `typeof`


def _export(name: str, value: Any) -> str:
    """Make a Python object known to compiled code by a name that survives caching."""
    cell = immortal(ctypes.py_object(immortal(value)))
    binding.add_symbol(f"nballoc.{name}", ctypes.addressof(cell))
    return f"nballoc.{name}"


def _load(c: Any, symbol: str) -> Any:
    return c.builder.inttoptr(c.builder.load(symbol_pointer(c.builder, symbol)), c.pyapi.pyobj)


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


_ADDRESS_NAME = _export("address_name", "_address")
_FROM_FIELDS = _export("from_fields", _from_fields)
_TO_FIELDS = _export("to_fields", _to_fields)


def _tuple_of(kind: Any) -> Any:
    return types.UniTuple(types.int64, len(kind.fields))


def _unbox_with(c: Any, kind: Any, found: Any, read: Any) -> Any:
    """Build a value from `found`, a new reference that is null after an error."""
    result = cgutils.alloca_once(c.builder, c.context.get_value_type(kind), zfill=True)
    with c.builder.if_then(cgutils.is_not_null(c.builder, found), likely=True):
        c.builder.store(cgutils.make_anonymous_struct(c.builder, read()), result)
        c.pyapi.decref(found)
    return NativeValue(c.builder.load(result), is_error=cgutils.is_null(c.builder, found))


@unbox(AnyAllocatorType)
def _unbox_allocator(kind: Any, obj: Any, c: Any) -> Any:
    found = c.pyapi.object_getattr(obj, _load(c, _ADDRESS_NAME))

    def read() -> list[Any]:
        heap = c.pyapi.long_as_longlong(found)
        identity = c.builder.add(heap, _WORD(_IDENTITY_OFFSET))
        return [heap, c.builder.load(c.builder.inttoptr(identity, _WORD.as_pointer()))]

    return _unbox_with(c, kind, found, read)


@unbox(PieceType)
def _unbox_piece(kind: Any, obj: Any, c: Any) -> Any:
    found = c.pyapi.call_function_objargs(_load(c, _TO_FIELDS), [obj])

    def read() -> list[Any]:
        items = (c.pyapi.tuple_getitem(found, each) for each in range(len(kind.fields)))
        return [c.pyapi.long_as_longlong(item) for item in items]

    return _unbox_with(c, kind, found, read)


@box(AnyAllocatorType)
@box(PieceType)
def _box(kind: Any, value: Any, c: Any) -> Any:
    fields = cgutils.unpack_tuple(c.builder, value, len(kind.fields))
    arguments = c.box(_tuple_of(kind), cgutils.pack_array(c.builder, fields))
    result = c.pyapi.call(_load(c, _FROM_FIELDS), arguments)
    c.pyapi.decref(arguments)
    return result


@lower_constant(AnyAllocatorType)
@lower_constant(PieceType)
def _lower_global(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """A global's address is good for this process only, so its user cannot be cached."""
    heap, *rest = _to_fields(immortal(value))
    address = builder.ptrtoint(context.add_dynamic_addr(builder, heap, info=str(kind)), _WORD)
    return cgutils.make_anonymous_struct(builder, [address, *map(_WORD, rest)])
