"""What is particular to Linux."""

import ctypes
import mmap
import os
import platform
import struct
from collections.abc import Iterator
from pathlib import Path

from numba import types

from nballoc.compiler.decorators import routine
from nballoc.compiler.llvm import c_function
from nballoc.system.posix import libc

NO_RESERVE = 0x4000
RESIDENT_UNIT = 1024  # of `ru_maxrss`

_madvise = c_function("madvise", types.int32, types.int64, types.int64, types.int32)
_syscall = c_function("syscall", *[types.int64] * 5)

_PT_LOAD, _PF_W = 1, 2
_MADV_DONTNEED = mmap.MADV_DONTNEED
_MEMBARRIER = {"x86_64": 324, "aarch64": 283}.get(platform.machine(), 0)
_PRIVATE_EXPEDITED, _REGISTER_PRIVATE_EXPEDITED = 8, 16


@routine
def discard(address: int, nbytes: int) -> int:
    """Return whole pages to the system, so that they read as zero. Gives 0 if it refuses."""
    return _madvise(address, nbytes, _MADV_DONTNEED) == 0


@routine
def barrier() -> None:
    """Make every running thread of this process execute a memory fence."""
    _syscall(_MEMBARRIER, _PRIVATE_EXPEDITED, 0, 0)


def enable_barrier() -> bool:
    words = map(ctypes.c_long, (_MEMBARRIER, _REGISTER_PRIVATE_EXPEDITED, 0, 0))
    return bool(_MEMBARRIER) and libc.syscall(*words) == 0


def prefer_huge_pages(address: int, nbytes: int) -> None:
    if os.environ.get("NUMPY_MADVISE_HUGEPAGE") != "0":
        libc.madvise(ctypes.c_void_p(address), ctypes.c_size_t(nbytes), mmap.MADV_HUGEPAGE)


def refuses_huge_requests() -> bool:
    """Whether one request above memory and swap together fails, as it does by default."""
    return Path("/proc/sys/vm/overcommit_memory").read_bytes().strip() == b"0"


def swap_bytes() -> int:
    return _proc_field("meminfo", b"SwapTotal")


def spare_bytes() -> int:
    return _proc_field("meminfo", b"MemAvailable") + _proc_field("meminfo", b"SwapFree")


def mapped_bytes() -> int:
    return _proc_field("self/status", b"VmSize")


def _proc_field(file: str, name: bytes) -> int:
    fields = dict(line.split(b":", 1) for line in Path("/proc", file).read_bytes().splitlines())
    return int(fields[name].split()[0]) * 1024


def writable_parts(address: int) -> Iterator[range]:
    """The writable segments of the loaded library that holds an address, from its ELF header."""
    info = (ctypes.c_int64 * 4)()  # Dl_info
    if not libc.dladdr(ctypes.c_void_p(address), info):
        raise OSError("the address is in no library")
    base = info[1]
    first, size, count = struct.unpack("=32xQ14xHH", ctypes.string_at(base, 58))
    for at in range(base + first, base + first + size * count, size):
        kind, flags, start, nbytes = struct.unpack("=II8xQ16xQ", ctypes.string_at(at, 48))
        if kind == _PT_LOAD and flags & _PF_W:
            yield range(base + start, base + start + nbytes)
