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

_Word = ctypes.c_int64
_NAMES = ("PyMem_RawMalloc", "PyMem_RawRealloc", "PyMem_RawFree")
OWN_FUNCTIONS = [ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value for name in _NAMES]
MALLOC, FREE = 0, 2
OVERHEAD = 48 + 2 * 32  # what Numba adds to an array's bytes: a MemInfo, and room to align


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
    """Have the runtime ask for an array, and then for other things. Yields each expected size."""
    helpers = _nrt_python.c_helpers
    for function, nbytes in ((allocate_array, 8 + OVERHEAD), (helpers["MemInfo_alloc"], 8 + 48)):
        meminfo = ctypes.PYFUNCTYPE(_Word, _Word, _Word)(function)(8, 32)
        yield nbytes
        ctypes.PYFUNCTYPE(None, _Word)(helpers["MemInfo_release"])(meminfo)


@intrinsic
def return_address(_: Any) -> Any:
    """In a routine: the place that has called it."""

    def emit(builder: Any) -> Any:
        return builder.ptrtoint(
            call(builder, "llvm.returnaddress", POINTER, ir.IntType(32)(0)), WORD
        )

    return lowered(types.int64(), emit)
