"""What is particular to macOS. It offers the same names as `linux.py`."""

from typing import Any

from numba import types

from nballoc.compiler.decorators import routine
from nballoc.compiler.llvm import c_function
from nballoc.system.posix import FIXED, PRIVATE, READ_WRITE

NO_RESERVE = 0
RESIDENT_UNIT = 1

_mmap = c_function("mmap", *[types.int64] * 3, *[types.int32] * 3, types.int64)


@routine
def discard(address: int, nbytes: int) -> int:
    """`madvise` does not promise zeros here, so map new pages over the old."""
    return _mmap(address, nbytes, READ_WRITE, PRIVATE | FIXED, -1, 0) == address


@routine
def barrier() -> None:
    """Never needed, since without `enable_barrier` every call takes the lock."""


def enable_barrier() -> bool:
    return False


def prefer_huge_pages(address: int, nbytes: int) -> None:
    """There is no such advice."""


def refuses_huge_requests() -> bool:
    return False


def _unknown(*_: int) -> Any:
    raise OSError("macOS does not tell")


swap_bytes = spare_bytes = mapped_bytes = writable_parts = _unknown
