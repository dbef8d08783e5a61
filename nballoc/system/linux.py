"""What is particular to Linux."""

import ctypes
import mmap
import os
import platform
import resource
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numba import types

from nballoc.compiler.addresses import address_of, bytes_at, global_record, scratch
from nballoc.compiler.decorators import routine
from nballoc.compiler.llvm import c_function
from nballoc.system.claims import Claims, quiet_addresses
from nballoc.system.posix import PRIVATE, READ_WRITE, libc, map_pages, unmap_pages
from nballoc.units import format_bytes

NO_RESERVE = 0x4000
NO_REPLACE = 0x100000  # MAP_FIXED_NOREPLACE. Before Linux 4.17 the address is only a hint.
RESIDENT_UNIT = 1024  # of `ru_maxrss`

_WORD, _INT = types.int64, types.int32
_madvise = c_function("madvise", _INT, _WORD, _WORD, _INT)
_mincore = c_function("mincore", _INT, _WORD, _WORD, _WORD)
_open = c_function("open", _INT, _WORD, _INT)
_read = c_function("read", _WORD, _INT, _WORD, _WORD)
_close = c_function("close", _INT, _INT)
_syscall = c_function("syscall", *[_WORD] * 5)

# What a commit must leave of `ulimit -v` and `ulimit -d`. LLVM aborts if it runs out.
_KEPT_FREE = 64 << 20

_PAGE, _LAZY = mmap.PAGESIZE, PRIVATE | NO_RESERVE
_HUGE, _NOT_HUGE = mmap.MADV_HUGEPAGE, mmap.MADV_NOHUGEPAGE
_FOR_READING = os.O_RDONLY | os.O_CLOEXEC
_STATM, _statm = global_record("nballoc.statm", np.dtype([("path", "S24")]))
_STATM["path"] = b"/proc/self/statm"
_STATM_BYTES, _SPACE, _ZERO = 32, ord(" "), ord("0")
_PT_LOAD, _PF_W = 1, 2
_MADV_DONTNEED = mmap.MADV_DONTNEED
_MEMBARRIER = {"x86_64": 324, "aarch64": 283}.get(platform.machine(), 0)
_PRIVATE_EXPEDITED, _REGISTER_PRIVATE_EXPEDITED = 8, 16


def _find_quiet_addresses() -> range:
    """Memory grows up from the end of the program's data, and down from the newest mapping."""
    libc.sbrk.restype = ctypes.c_int64
    with mmap.mmap(-1, _PAGE) as page:
        newest = ctypes.addressof(ctypes.c_char.from_buffer(page))
    return quiet_addresses(libc.sbrk(ctypes.c_int64(0)), newest)


_QUIET = _find_quiet_addresses()
_claims = Claims(_QUIET)
ADDRESS_BUDGET, reserve, release = len(_QUIET), _claims.claim, _claims.give_back


@routine
def commit(address: int, nbytes: int) -> int:
    """Make reserved pages usable, none of which are so yet. Returns 0 if the system refuses."""
    mapped = map_pages(address, nbytes, READ_WRITE, _LAZY | NO_REPLACE, -1, 0)
    if mapped == address:
        room = map_pages(0, _KEPT_FREE, READ_WRITE, _LAZY, -1, 0)
        if room != -1:
            unmap_pages(room, _KEPT_FREE)
            return 1
    if mapped != -1:
        unmap_pages(mapped, nbytes)
    return 0


@routine
def decommit(address: int, nbytes: int) -> int:
    """Undo `commit`, so that the pages count against no limit. Returns 0 if the system refuses."""
    return unmap_pages(address, nbytes) == 0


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


@routine
def advise_huge_pages(address: int, nbytes: int, wanted: int) -> None:
    """It holds for the pages that are touched from now on."""
    _madvise(address, nbytes, _HUGE if wanted else _NOT_HUGE)


@routine
def is_resident(address: int) -> int:
    answer = scratch()
    return _mincore(address & -_PAGE, _PAGE, answer) != 0 or (bytes_at(answer, 1)[0] & 1) != 0


@routine
def resident_bytes() -> int:
    """Of the whole process, or 0 if that is unknown. It is the second number in `statm`."""
    file, buffer = _open(address_of(_statm()), _FOR_READING), scratch()
    if file < 0:
        return 0
    text = bytes_at(buffer, max(0, _read(file, buffer, _STATM_BYTES)))
    _close(file)
    spaces = pages = 0
    for position in range(len(text)):
        if text[position] == _SPACE:
            spaces += 1
        elif spaces == 1:
            pages = pages * 10 + text[position] - _ZERO
    return pages * _PAGE


def explain_refusal(nbytes: int) -> str | None:
    """Which of the process's limits leaves no room for so many more bytes, if one does."""
    for option, kind, field in (
        ("-v", resource.RLIMIT_AS, b"VmSize"),
        ("-d", resource.RLIMIT_DATA, b"VmData"),
    ):
        limit, used = resource.getrlimit(kind)[0], _proc_field("self/status", field)
        if limit != resource.RLIM_INFINITY and used + nbytes + 2 * _KEPT_FREE > limit:
            return (
                f"`ulimit {option}` allows this process {format_bytes(limit)}, of which it uses "
                f"{format_bytes(used)}, and nballoc leaves the last {format_bytes(_KEPT_FREE)} "
                f"to others. Use less memory, or raise `ulimit {option}`."
            )
    return None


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
