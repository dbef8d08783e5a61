"""The Numba types of allocators and pieces: a few plain integers, with no reference count.

Their names hold a digest of nballoc's sources. The name is part of the key under which Numba
caches a user's function, so no function is loaded that has older kernels inlined.
Numba pickles the types into its cache index, so these classes must keep their names and module.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic, make_attribute_wrapper, models, register_model

from nballoc.allocators.allocator import Allocator
from nballoc.allocators.arena import Arena
from nballoc.allocators.piece import MemoryPiece
from nballoc.allocators.pool import Pool
from nballoc.compiler.building.caching import KERNEL_SOURCES, source_digest
from nballoc.compiler.extending.boxing import struct_of

# All that can end up inside a user's compiled function.
_DIGEST = source_digest(*KERNEL_SOURCES, "allocators", "jit")


class Integers(types.Type):
    fields: tuple[str, ...] = ("heap", "serial")

    def __init__(self, name: str) -> None:
        super().__init__(f"nballoc.{name}[{_DIGEST}]")


class AnyAllocatorType(Integers):
    pass


class PieceAllocatorType(AnyAllocatorType):
    """`Allocator` and `Pool` share it, so one compiled function serves both."""


class ArenaType(AnyAllocatorType):
    pass


class PieceType(Integers):
    fields = (*Integers.fields, "handle", "offset", "nbytes", "kind")


class _Model(models.StructModel):
    def __init__(self, manager: Any, kind: Integers) -> None:
        super().__init__(manager, kind, [(field, types.int64) for field in kind.fields])


for _kind in (PieceAllocatorType, ArenaType, PieceType):
    register_model(_kind)(_Model)
    for _field in _kind.fields:
        make_attribute_wrapper(_kind, _field, f"_{_field}")

PIECE_ALLOCATOR = PieceAllocatorType("PoolOrAllocator")
ARENA = ArenaType("Arena")
PIECE = PieceType("MemoryPiece")
CLASSES = {PIECE_ALLOCATOR: (Pool, Allocator), ARENA: (Arena,), PIECE: (MemoryPiece,)}


@intrinsic
def make_piece(_: Any, owner: Any, handle: Any, offset: Any, nbytes: Any, kind: Any) -> Any:
    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        heap_and_serial = [builder.extract_value(args[0], position) for position in range(2)]
        return struct_of(builder, [*heap_and_serial, *args[1:]])

    return PIECE(owner, *[types.int64] * 4), codegen
