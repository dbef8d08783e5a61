"""The Numba types of allocators and pieces: a few plain integers, with no reference count.

Their names hold a digest of nballoc's sources. The name is part of the key under which Numba
caches a user's function, so no function is loaded that has older kernels inlined.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, make_attribute_wrapper, models, register_model

from nballoc.kernels.caching import KERNEL_SOURCES, source_digest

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


def unless_none(kind: Any) -> Any:
    """The type of a variable for as long as it does not hold None."""
    return kind.type if isinstance(kind, types.Optional) else kind


@intrinsic
def make_piece(_: Any, owner: Any, handle: Any, offset: Any, nbytes: Any, kind: Any) -> Any:
    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        heap_and_serial = cgutils.unpack_tuple(builder, args[0], 2)
        return cgutils.make_anonymous_struct(builder, [*heap_and_serial, *args[1:]])

    return PIECE(owner, *[types.int64] * 4), codegen
