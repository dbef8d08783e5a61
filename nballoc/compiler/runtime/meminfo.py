"""Numba's `MemInfo`: the record that counts the references to an array's memory."""

import ctypes
from typing import Annotated, Any

from numba import types
from numba.core import cgutils
from numba.core.runtime import _nrt_python
from numba.core.typeconv import Conversion
from numba.extending import box, models, register_model

from nballoc.compiler.language.llvm import POINTER

# When the count falls to 0, Numba calls `allocator.free(meminfo, allocator.opaque)`. It reads
# `dtor_info` only if there is a destructor.
MEMINFO_FIELDS = ("refcount", "dtor", "dtor_info", "data", "size", "allocator")
ALLOCATOR_FIELDS = ("malloc", "realloc", "free", "opaque")  # NRT_ExternalAllocator
# A bit in `dtor_info`, where that is unused. The block is a piece, or all of an allocator's memory,
# so its last array is not the only way to its bytes, and the optimizer must not reuse it.
IS_PIECE = 4

_Word = ctypes.c_int64
_HEADER_BYTES = 8 * len(MEMINFO_FIELDS)


def has_known_layout() -> bool:
    """Have Numba make and free a MemInfo with an allocator of ours, and watch what it does."""
    memory, opaque = ctypes.create_string_buffer(1024), 0x5EED
    address, calls = ctypes.addressof(memory), []

    def function_for(field: str) -> Any:
        def note(first: int, second: int) -> int:
            calls.append((field, first, second))
            return address

        return ctypes.CFUNCTYPE(_Word, _Word, _Word)(note)

    functions = [function_for(field) for field in ALLOCATOR_FIELDS[:-1]]
    allocator = (ctypes.c_void_p * 4)(*(ctypes.cast(f, ctypes.c_void_p) for f in functions), opaque)
    make = _runtime_function("MemInfo_alloc_safe_aligned_external", 3)
    meminfo = make(200, 32, ctypes.addressof(allocator))
    found = dict(zip(MEMINFO_FIELDS, (_Word * 6).from_buffer(memory), strict=True))
    _runtime_function("MemInfo_release", 1)(meminfo)
    return (
        meminfo == address
        and (found["refcount"], found["size"]) == (1, 200)
        and found["allocator"] == ctypes.addressof(allocator)
        and 0 <= found["data"] - address - _HEADER_BYTES < 32
        and [(field, second) for field, _, second in calls]
        == [("malloc", opaque), ("free", opaque)]
        and calls[1][1] == address
    )


def _runtime_function(name: str, arguments: int) -> Any:
    return ctypes.PYFUNCTYPE(_Word, *[_Word] * arguments)(_nrt_python.c_helpers[name])


class _OwnedMemInfoType(types.Integer):
    def __init__(self) -> None:
        super().__init__("owned_meminfo", 64, True)

    def can_convert_from(self, _: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Integer) else None


register_model(_OwnedMemInfoType)(models.IntegerModel)


@box(_OwnedMemInfoType)
def _box_meminfo(_: Any, address: Any, c: Any) -> Any:
    result = cgutils.alloca_once(c.builder, c.pyapi.pyobj)
    with c.builder.if_else(cgutils.is_null(c.builder, address)) as (null, present):
        with null:
            c.builder.store(c.pyapi.make_none(), result)
        with present:
            meminfo = c.builder.inttoptr(address, POINTER)
            c.builder.store(c.pyapi.nrt_meminfo_as_pyobject(meminfo), result)
    return c.builder.load(result)


# An address that reaches Python as a buffer which holds one reference, or as None. The reference
# is never a bare number there, so Ctrl-C cannot leak it.
OwnedMemInfo = Annotated[Any, _OwnedMemInfoType()]
