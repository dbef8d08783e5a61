"""The system calls that compiled code makes: the bodies of `nballoc.kernels.system`."""

import ctypes
import mmap
import platform
import time
from typing import Any

from numba import types

from nballoc.devices.mapping import FIXED, IS_LINUX, PRIVATE, READ_WRITE, libc
from nballoc.kernels import lifecycle, system
from nballoc.kernels.compiler import c_function
from nballoc.kernels.intrinsics import scratch, words_at
from nballoc.kernels.libc import calloc, free
from nballoc.kernels.tables import FAILURE_BYTES, PAGE, PROCESS_TABLE, process

_WORD, _INT = types.int64, types.int32
_mprotect = c_function("mprotect", _INT, _WORD, _WORD, _INT)
_madvise = c_function("madvise", _INT, _WORD, _WORD, _INT)
_mmap = c_function("mmap", _WORD, _WORD, _WORD, _INT, _INT, _INT, _WORD)
_sched_yield = c_function("sched_yield", _INT)
_usleep = c_function("usleep", _INT, _INT)
_syscall = c_function("syscall", _WORD, _WORD, _WORD, _WORD, _WORD)
_clock_gettime = c_function("clock_gettime", _INT, _INT, _WORD)
_pthread_create = c_function("pthread_create", _INT, _WORD, _WORD, _WORD, _WORD)
_pthread_detach = c_function("pthread_detach", _INT, _WORD)
_pthread_getspecific = c_function("pthread_getspecific", _WORD, _WORD)
_pthread_setspecific = c_function("pthread_setspecific", _INT, _WORD, _WORD)

_MADV_DONTNEED = mmap.MADV_DONTNEED
_CLOCK_MONOTONIC = time.CLOCK_MONOTONIC
_MEMBARRIER = {"x86_64": 324, "aarch64": 283}.get(platform.machine(), 0) if IS_LINUX else 0
_PRIVATE_EXPEDITED, _REGISTER_PRIVATE_EXPEDITED = 8, 16

# A lock is held for tens of nanoseconds, so spin first, for twice as long each time: its holder
# then makes many calls in a row with the tables in its own cache. If that fails, the holder is
# probably not running, and waiting threads must get out of its way.
_SPINS, _YIELDS, _FIRST_SPIN_NS = 6, 22, 256


@system.commit.body
def commit(address: int, nbytes: int) -> int:
    return _mprotect(address & -PAGE, nbytes + (address & PAGE - 1), READ_WRITE) == 0


@system.discard.body
def discard(address: int, nbytes: int) -> int:
    if IS_LINUX:
        return _madvise(address, nbytes, _MADV_DONTNEED) == 0
    return _mmap(address, nbytes, READ_WRITE, PRIVATE | FIXED, -1, 0) == address


@system.pause.body
def pause(attempt: int) -> None:
    if attempt > _YIELDS:
        _usleep(min(attempt - _YIELDS, 20) * 50)
    elif attempt > _SPINS:
        _sched_yield()
    else:
        end = system.clock() + (_FIRST_SPIN_NS << attempt)
        while system.clock() < end:
            pass


@system.barrier.body
def barrier() -> None:
    _syscall(_MEMBARRIER, _PRIVATE_EXPEDITED, 0, 0)


@system.clock.body
def clock() -> int:
    address = scratch()
    _clock_gettime(_CLOCK_MONOTONIC, address)
    now = words_at(address, 2)
    return now[0] * 1_000_000_000 + now[1]


@system.sleep.body
def sleep(milliseconds: int) -> None:
    _usleep(milliseconds * 1000)


@system.start_thread.body
def start_thread(function: int, argument: int) -> int:
    address = scratch()
    if _pthread_create(address, 0, function, argument) != 0:
        return 0
    _pthread_detach(words_at(address, 1)[0])
    return 1


@system.thread_failure.body
def thread_failure() -> int:
    address = _pthread_getspecific(process().thread_key)
    if address == 0:
        address = calloc(1, FAILURE_BYTES)
        if address == 0 or _pthread_setspecific(process().thread_key, address) != 0:
            free(address)
            return process().spare_failure
    return address


def _register_barrier() -> bool:
    words = [ctypes.c_long(each) for each in (_MEMBARRIER, _REGISTER_PRIVATE_EXPEDITED, 0, 0)]
    return bool(_MEMBARRIER) and libc.syscall(*words) == 0


def _register_fork_handlers() -> None:
    handlers = (lifecycle.before_fork, lifecycle.after_fork, lifecycle.after_fork_in_child)
    addresses = [ctypes.c_void_p(handler.link()) for handler in handlers]
    # glibc has `pthread_atfork` only in its static part.
    register: Any = getattr(libc, "__register_atfork", None) or libc.pthread_atfork
    if register(*addresses, None) != 0:
        raise MemoryError("cannot register nballoc's fork handlers")


def prepare_process() -> None:
    """Hook the end of each thread, and `fork`. Call it once, before the first heap is made."""
    key = ctypes.c_ulong()
    on_exit = ctypes.c_void_p(lifecycle.on_thread_exit.link())
    if libc.pthread_key_create(ctypes.byref(key), on_exit) != 0:
        raise RuntimeError("nballoc needs one thread key, and this process has none left")
    PROCESS_TABLE["thread_key"] = key.value
    PROCESS_TABLE["has_barrier"] = _register_barrier()
    _register_fork_handlers()
