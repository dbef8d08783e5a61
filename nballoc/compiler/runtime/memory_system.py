"""The `malloc` and `free` from which Numba's runtime takes all its memory.

A function that was loaded before nballoc has the address of Numba's own allocation routine in its
machine code. The only way to reach it is through these two pointers. Numba does not export them,
so they are found by comparing.
"""

import ctypes
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.runtime import _nrt_python
from numba.extending import intrinsic

from nballoc.compiler.language.llvm import POINTER, WORD, call, lowered
from nballoc.compiler.runtime.object_trampoline import INSTANCE, LIST, STRING

_Word = ctypes.c_int64
_NAMES = ("PyMem_RawMalloc", "PyMem_RawRealloc", "PyMem_RawFree")
OWN_FUNCTIONS = [ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value for name in _NAMES]
MALLOC, FREE = 0, 2
MEMINFO_BYTES = 48
OVERHEAD = MEMINFO_BYTES + 2 * 32  # what Numba adds to an array's bytes, with room to align


def find_table(writable_parts: Callable[[int], Iterator[range]]) -> Any:
    """The runtime's three pointers. `writable_parts` is given an address in its library."""
    for part in writable_parts(_nrt_python.c_helpers["MemInfo_release"]):
        start = -(-part.start // 8) * 8
        words = (_Word * ((part.stop - start) // 8)).from_address(start)[:]
        # A table of the dynamic linker's could hold the same three, and would come earlier.
        for at in reversed(range(len(words))):
            if words[at : at + 3] == OWN_FUNCTIONS:
                return (_Word * 3).from_address(start + 8 * at)
    raise LookupError("Numba's runtime has another allocator")


def probe(allocate_array: int) -> Iterator[int]:
    """Have the runtime ask for an array, for bare bytes, and then for each kind of object.

    Yields each expected size. A list also asks for a MemInfo alone, which is not among them.
    """
    helpers = _nrt_python.c_helpers
    release = helpers["MemInfo_release"]
    for make, alignment, free, overhead in (
        (allocate_array, 32, release, OVERHEAD),
        (helpers["Allocate"], 0, helpers["Free"], 0),
        (helpers[STRING], 0, release, MEMINFO_BYTES),
        (helpers[INSTANCE], 0, release, MEMINFO_BYTES),
        (helpers[LIST], 0, release, 0),
    ):
        block = ctypes.PYFUNCTYPE(_Word, _Word, _Word)(make)(8, alignment)
        yield 8 + overhead
        ctypes.PYFUNCTYPE(None, _Word)(free)(block)


@intrinsic
def return_address(_: Any) -> Any:
    """In a routine: the place that has called it."""

    def emit(builder: Any) -> Any:
        return builder.ptrtoint(
            call(builder, "llvm.returnaddress", POINTER, ir.IntType(32)(0)), WORD
        )

    return lowered(types.int64(), emit)
