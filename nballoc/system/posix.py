"""The calls of the C library and the interpreter that Linux and macOS share."""

import ctypes
import mmap
import time
from typing import Any

import numpy as np
from numba import types

from nballoc.compiler.addresses import global_record, scratch, words_at
from nballoc.compiler.decorators import routine
from nballoc.compiler.llvm import c_function, immortal

_WORD, _INT = types.int64, types.int32

calloc = c_function("calloc", _WORD, _WORD, _WORD)
realloc = c_function("realloc", _WORD, _WORD, _WORD)
free = c_function("free", types.void, _WORD)

# 0 on a thread that Python did not start. Needs no GIL.
python_thread_state = c_function("PyGILState_GetThisThreadState", _WORD)
READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE
PRIVATE = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
FIXED = 0x10
THREAD_RECORD_BYTES = 128

libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = ctypes.c_int64
libc.mmap.argtypes = [ctypes.c_int64] * 2 + [ctypes.c_int] * 3 + [ctypes.c_int64]
libc.munmap.argtypes = [ctypes.c_int64] * 2

map_pages = c_function("mmap", *[_WORD] * 3, *[_INT] * 3, _WORD)
unmap_pages = c_function("munmap", _INT, _WORD, _WORD)
_sched_yield = c_function("sched_yield", _INT)
_usleep = c_function("usleep", _INT, _INT)
_clock_gettime = c_function("clock_gettime", _INT, _INT, _WORD)
_pthread_create = c_function("pthread_create", _INT, _WORD, _WORD, _WORD, _WORD)
_pthread_detach = c_function("pthread_detach", _INT, _WORD)
_pthread_getspecific = c_function("pthread_getspecific", _WORD, _WORD)
_pthread_setspecific = c_function("pthread_setspecific", _INT, _WORD, _WORD)

_CLOCK_MONOTONIC = time.CLOCK_MONOTONIC

# A lock is held for tens of nanoseconds, so spin first, for twice as long each time: its holder
# then makes many calls in a row with the tables in its own cache. If that fails, the holder is
# probably not running, and waiting threads must get out of its way.
_SPINS, _YIELDS, _FIRST_SPIN_NS = 6, 22, 256

# The key of the threads' records, and the record of those that cannot get their own.
_THREADS, _threads = global_record("nballoc.threads", np.dtype([("key", "i8"), ("spare", "i8")]))
_THREADS["spare"] = immortal(np.zeros(THREAD_RECORD_BYTES, np.uint8)).ctypes.data


@routine
def clock() -> int:
    """Nanoseconds that only ever go up."""
    address = scratch()
    _clock_gettime(_CLOCK_MONOTONIC, address)
    now = words_at(address, 2)
    return now[0] * 1_000_000_000 + now[1]


@routine
def pause(attempt: int) -> None:
    """Wait for another thread, the longer the more attempts have failed."""
    if attempt > _YIELDS:
        _usleep(min(attempt - _YIELDS, 20) * 50)
    elif attempt > _SPINS:
        _sched_yield()
    else:
        end = clock() + (_FIRST_SPIN_NS << attempt)
        while clock() < end:
            pass


@routine
def sleep(milliseconds: int) -> None:
    _usleep(milliseconds * 1000)


@routine
def start_thread(function: int, argument: int) -> int:
    """Run a routine on a detached thread. Returns 0 if the system refuses."""
    address = scratch()
    if _pthread_create(address, 0, function, argument) != 0:
        return 0
    _pthread_detach(words_at(address, 1)[0])
    return 1


@routine
def thread_record() -> int:
    """The address of THREAD_RECORD_BYTES, zero at first, that belong to the calling thread."""
    address = _pthread_getspecific(_threads().key)
    if address == 0:
        address = calloc(1, THREAD_RECORD_BYTES)
        if address == 0 or _pthread_setspecific(_threads().key, address) != 0:
            free(address)
            return _threads().spare
    return address


def at_thread_exit(function: int) -> None:
    """Have each thread that has a record call `function(record)` as it ends. Call this once."""
    key = ctypes.c_ulong()
    if libc.pthread_key_create(ctypes.byref(key), ctypes.c_void_p(function)) != 0:
        raise RuntimeError("nballoc needs one thread key, and this process has none left")
    _THREADS["key"] = key.value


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
