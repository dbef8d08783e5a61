"""The calls that Linux and macOS share."""

import ctypes
import mmap
import os
import platform
import threading
import time
from typing import Any

from numba import types

from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.language.addresses import bytes_at, scratch, words_at
from nballoc.compiler.language.llvm import c_function

HAS_CYCLE_COUNTER = platform.machine() == "x86_64"  # elsewhere it may need privileges
READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE
PRIVATE = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
FIXED = 0x10

libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = ctypes.c_int64
libc.mmap.argtypes = [ctypes.c_int64] * 2 + [ctypes.c_int] * 3 + [ctypes.c_int64]
libc.munmap.argtypes = [ctypes.c_int64] * 2

_WORD, _INT = types.int64, types.int32
calloc = c_function("calloc", _WORD, _WORD, _WORD)
realloc = c_function("realloc", _WORD, _WORD, _WORD)
free = c_function("free", types.void, _WORD)
map_pages = c_function("mmap", *[_WORD] * 3, *[_INT] * 3, _WORD)
unmap_pages = c_function("munmap", _INT, _WORD, _WORD)
pthread_self = c_function("pthread_self", _WORD)
yield_processor = c_function("sched_yield", _INT)
sleep_microseconds = c_function("usleep", _INT, _INT)
get_thread_value = c_function("pthread_getspecific", _WORD, _WORD)
_pthread_setspecific = c_function("pthread_setspecific", _INT, _WORD, _WORD)
_pthread_create = c_function("pthread_create", _INT, _WORD, _WORD, _WORD, _WORD)
_pthread_detach = c_function("pthread_detach", _INT, _WORD)
_clock_gettime = c_function("clock_gettime", _INT, _INT, _WORD)
_mincore = c_function("mincore", _INT, _WORD, _WORD, _WORD)

_PAGE, _CLOCK_MONOTONIC = mmap.PAGESIZE, time.CLOCK_MONOTONIC


def machine_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@routine
def is_resident(address: int) -> int:
    """Whether this address's page is in memory, or 1 if that is unknown."""
    answer = scratch()
    return _mincore(address & -_PAGE, 1, answer) != 0 or (bytes_at(answer, 1)[0] & 1) != 0


@routine
def clock() -> int:
    """Nanoseconds that only ever go up."""
    address = scratch()
    _clock_gettime(_CLOCK_MONOTONIC, address)
    now = words_at(address, 2)
    return now[0] * 1_000_000_000 + now[1]


@routine
def start_thread(function: int, argument: int) -> int:
    """Run a routine on a detached thread. Returns 0 if the system refuses."""
    address = scratch()
    if _pthread_create(address, 0, function, argument) != 0:
        return 0
    _pthread_detach(words_at(address, 1)[0])
    return 1


def describes_this_thread(identity: int) -> bool:
    """The C library keeps the descriptor that `get_ident` names at, or beside, that address."""
    return abs(identity - threading.get_ident()) < (16 << 10)


def new_thread_key(at_exit: int) -> int | None:
    """Each thread that has set a value under the key calls `at_exit(value)` as it ends."""
    key = ctypes.c_ulong()
    failed = libc.pthread_key_create(ctypes.byref(key), ctypes.c_void_p(at_exit))
    return None if failed else key.value


@kernel
def set_thread_value(key: int, value: int) -> bool:
    return _pthread_setspecific(key, value) == 0


def at_fork(before: int, in_parent: int, in_child: int) -> None:
    """Have three routines called around every `fork`, also one that Python does not make."""
    # glibc has `pthread_atfork` only in its static part.
    register: Any = getattr(libc, "__register_atfork", None) or libc.pthread_atfork
    if register(*map(ctypes.c_void_p, (before, in_parent, in_child)), None) != 0:
        raise MemoryError("cannot register nballoc's fork handlers")


def replace_exit_status(status: int) -> None:
    """For an exit handler, which cannot raise `SystemExit`. `os._exit` would lose unflushed files.

    The C library is asked to call `_exit(status)` once Python has shut down.
    """
    libc["__cxa_atexit"](libc._exit, ctypes.c_void_p(status), None)
