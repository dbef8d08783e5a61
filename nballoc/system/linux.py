"""What is particular to Linux. The other systems' files offer the same names."""

import ctypes
import errno
import fcntl
import mmap
import os
import platform
import resource
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from numba import types

from nballoc.compiler.decorators import routine
from nballoc.compiler.language.addresses import address_of, bytes_at, global_record, scratch
from nballoc.compiler.language.atomics import compiler_fence
from nballoc.compiler.language.llvm import c_function
from nballoc.compiler.language.processor import FS, segment_word, thread_pointer
from nballoc.system import posix
from nballoc.system.claims import Claims, quiet_addresses
from nballoc.system.posix import FIXED, PRIVATE, READ_WRITE, libc, map_pages, unmap_pages
from nballoc.units import format_bytes

REFUSAL = None  # why nballoc's allocators cannot work on this system
HAS_SHARED_MEMORY = True

_WORD, _INT = types.int64, types.int32
_madvise = c_function("madvise", _INT, _WORD, _WORD, _INT)
_open = c_function("open", _INT, _WORD, _INT)
_read = c_function("read", _WORD, _INT, _WORD, _WORD)
_close = c_function("close", _INT, _INT)
_syscall = c_function("syscall", *[_WORD] * 5)

# What a commit must leave of `ulimit -v` and `ulimit -d`. LLVM aborts if it runs out.
_KEPT_FREE = 64 << 20

_NO_RESERVE = 0x4000
_NO_REPLACE = 0x100000  # MAP_FIXED_NOREPLACE. Before Linux 4.17 the address is only a hint.
_PAGE, _LAZY = mmap.PAGESIZE, PRIVATE | _NO_RESERVE
_HUGE, _NOT_HUGE = mmap.MADV_HUGEPAGE, mmap.MADV_NOHUGEPAGE
_FOR_READING = os.O_RDONLY | os.O_CLOEXEC
_STATM, _statm = global_record("nballoc.statm", np.dtype([("path", "S24")]))
_STATM["path"] = b"/proc/self/statm"
_STATM_BYTES, _SPACE, _ZERO = 32, ord(" "), ord("0")
_PT_LOAD, _PF_W = 1, 2
_MADV_DONTNEED = mmap.MADV_DONTNEED

# Memory.


def _find_quiet_addresses() -> range:
    """Memory grows up from the end of the program's data, and down from the newest mapping."""
    libc.sbrk.restype = ctypes.c_int64
    with mmap.mmap(-1, _PAGE) as page:
        newest = ctypes.addressof(ctypes.c_char.from_buffer(page))
    return quiet_addresses(libc.sbrk(ctypes.c_int64(0)), newest)


_QUIET = _find_quiet_addresses()
_claims = Claims(_QUIET)
ADDRESS_BUDGET = len(_QUIET)
LARGEST_SHARE = ADDRESS_BUDGET  # for a reservation whose length the user has not chosen

# `reserve(starts, nbytes)` puts the start of a range into an empty list, and `release` takes it out
# again. Each is one step that Ctrl-C cannot split. After a refusal the list has nothing above 0.
reserve, release = _claims.claim, _claims.give_back
is_resident = posix.is_resident


def zeroed(nbytes: int) -> int:
    """New pages, which are usable at once. Returns 0 if the system refuses."""
    address = max(libc.mmap(0, nbytes, READ_WRITE, _LAZY, -1, 0), 0)
    if address:
        libc.madvise(ctypes.c_int64(address), ctypes.c_int64(nbytes), _NOT_HUGE)
    return address


@routine
def commit(address: int, nbytes: int) -> int:
    """Make reserved pages usable, none of which are so yet. Returns 0 if the system refuses.

    They are small until `advise_huge_pages`, also where the system's setting is `always`.
    """
    mapped = map_pages(address, nbytes, READ_WRITE, _LAZY | _NO_REPLACE, -1, 0)
    if mapped == address:
        room = map_pages(0, _KEPT_FREE, READ_WRITE, _LAZY, -1, 0)
        if room != -1:
            unmap_pages(room, _KEPT_FREE)
            _madvise(address, nbytes, _NOT_HUGE)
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
def advise_huge_pages(address: int, nbytes: int, wanted: int) -> None:
    """It holds for the pages that are touched from now on."""
    _madvise(address, nbytes, _HUGE if wanted else _NOT_HUGE)


def let_malloc_keep_pages() -> None:
    """Do to glibc what freeing one large array does.

    It maps and unmaps every block that is larger than any it has seen freed, up to 32 MiB. Once
    the arrays go elsewhere it sees none, and C libraries would fault their pages in at each call.
    """
    libc.malloc.restype = ctypes.c_void_p
    libc.free(ctypes.c_void_p(libc.malloc(ctypes.c_size_t(31 << 20))))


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


# Limits and usage.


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


def process_usage() -> tuple[int, int]:
    """The peak resident bytes of this process, and its page faults.

    `ru_maxrss` is the last resort, as it survives `exec` and so starts at the parent's figure.
    """
    usage = resource.getrusage(resource.RUSAGE_SELF)
    peak = usage.ru_maxrss * 1024
    with suppress(OSError, KeyError):
        peak = _proc_field("self/status", b"VmHWM")
    return peak, usage.ru_minflt + usage.ru_majflt


def has_ulimit() -> bool:
    """Whether committed pages count against a limit of this process, even while they are free."""
    kinds = resource.RLIMIT_AS, resource.RLIMIT_DATA
    return any(resource.getrlimit(kind)[0] != resource.RLIM_INFINITY for kind in kinds)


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


def largest_request() -> int | None:
    """By default, one request above memory and swap together fails."""
    if Path("/proc/sys/vm/overcommit_memory").read_bytes().strip() != b"0":
        return None
    return posix.machine_memory() + _proc_field("meminfo", b"SwapTotal")


def spare_bytes() -> int:
    return _proc_field("meminfo", b"MemAvailable") + _proc_field("meminfo", b"SwapFree")


def spare_addresses() -> int | None:
    """How many more bytes `ulimit -v` lets this process map, if it is set."""
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit == resource.RLIM_INFINITY:
        return None
    with suppress(OSError, KeyError):
        limit -= _proc_field("self/status", b"VmSize")
    return max(limit, 0)


def _proc_field(file: str, name: bytes) -> int:
    fields = dict(line.split(b":", 1) for line in Path("/proc", file).read_bytes().splitlines())
    return int(fields[name].split()[0]) * 1024


# Threads.

_IDENTITIES = {"x86_64": segment_word(FS, 0), "aarch64": thread_pointer}
_MEMBARRIER = {"x86_64": 324, "aarch64": 283}.get(platform.machine(), 0)
_PRIVATE_EXPEDITED, _REGISTER_PRIVATE_EXPEDITED = 8, 16

# A number, never 0, that no other living thread has.
thread_identity = _IDENTITIES.get(platform.machine(), posix.pthread_self)

# If one thread stores, calls `fence` and loads, while another stores, calls `barrier` and loads,
# then at least one of them sees the other's store.
fence = compiler_fence


@routine
def barrier() -> None:
    """Make every running thread of this process execute a memory fence."""
    _syscall(_MEMBARRIER, _PRIVATE_EXPEDITED, 0, 0)


def enable_barrier() -> bool:
    words = map(ctypes.c_long, (_MEMBARRIER, _REGISTER_PRIVATE_EXPEDITED, 0, 0))
    return bool(_MEMBARRIER) and libc.syscall(*words) == 0


# Shared memory.

_PUNCH_HOLE = 0x03  # FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE
# Builds of Python for an older glibc, such as conda's, lack `os.memfd_create` and these names.
_SEALABLE = 0x03  # MFD_CLOEXEC | MFD_ALLOW_SEALING
_ADD_SEALS, _GET_SEALS = 1033, 1034  # F_ADD_SEALS, F_GET_SEALS
_FIXED_SIZE = 0x07  # F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW

unmap_file = libc.munmap


def map_new_file(address: int, nbytes: int) -> int:
    """Put a new file of a fixed size at reserved addresses. Returns its descriptor."""
    descriptor = _checked(libc.memfd_create(b"nballoc", _SEALABLE))
    try:
        os.ftruncate(descriptor, nbytes)
        fcntl.fcntl(descriptor, _ADD_SEALS, _FIXED_SIZE)
        flags = mmap.MAP_SHARED | _NO_REPLACE
        mapped = _checked(libc.mmap(address, nbytes, READ_WRITE, flags, descriptor, 0))
        if mapped != address:
            unmap_file(mapped, nbytes)
            raise OSError(errno.EEXIST, "something else is mapped at the reserved addresses")
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def has_fixed_size(descriptor: int) -> bool:
    return (fcntl.fcntl(descriptor, _GET_SEALS) & _FIXED_SIZE) == _FIXED_SIZE


def map_file(descriptor: int, offset: int, nbytes: int, writable: bool) -> int:
    protection = READ_WRITE if writable else mmap.PROT_READ
    return _checked(libc.mmap(0, nbytes, protection, mmap.MAP_SHARED, descriptor, offset))


def map_file_privately(address: int, descriptor: int, offset: int, nbytes: int) -> None:
    """In place of what is mapped there."""
    flags = mmap.MAP_PRIVATE | _NO_RESERVE | FIXED
    _checked(libc.mmap(address, nbytes, READ_WRITE, flags, descriptor, offset))


def obtain_pages(descriptor: int, offset: int, nbytes: int) -> None:
    os.posix_fallocate(descriptor, offset, nbytes)


def return_pages(descriptor: int, offset: int, nbytes: int) -> None:
    libc.fallocate(descriptor, _PUNCH_HOLE, ctypes.c_int64(offset), ctypes.c_int64(nbytes))


def lock_file(descriptor: int) -> None:
    """Until it is closed. Raises `BlockingIOError` if another has the lock."""
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _checked(result: int) -> int:
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
