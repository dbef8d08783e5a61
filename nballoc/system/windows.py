"""Windows on x86-64. `linux.py` and `posix.py` say what each name does."""

import ctypes
import struct
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import types

from nballoc._interrupts import call_into
from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.language.addresses import call_pointer, global_record, scratch, words_at
from nballoc.compiler.language.atomics import compiler_fence
from nballoc.compiler.language.llvm import c_function, define_symbol
from nballoc.compiler.language.processor import GS, segment_word
from nballoc.units import format_bytes

REFUSAL = None
HAS_SHARED_MEMORY = False
HAS_CYCLE_COUNTER = True
ADDRESS_BUDGET = 1 << 46

_kernel32, _ntdll, _runtime = map(ctypes.CDLL, ("kernel32", "ntdll", "ucrtbase"))
_WORD, _INT = types.int64, types.int32
_CTYPES = {_WORD: ctypes.c_int64, _INT: ctypes.c_int32, types.int8: ctypes.c_int8, types.void: None}


def _declare(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    """Give ctypes a function's types, and return it for compiled code.

    Its symbol is private, because a process may hold several C runtimes, each with its own `free`.
    """
    function = getattr(library, name)
    function.restype, function.argtypes = _CTYPES[result], [_CTYPES[each] for each in arguments]
    define_symbol(f"nballoc.{name}", ctypes.cast(function, ctypes.c_void_p).value or 0)
    return c_function(f"nballoc.{name}", result, *arguments)


_THIS_PROCESS = -1  # what `GetCurrentProcess` returns
_FIELDS = ("ticks_per_second", "at_thread_exit", "exit_status")
_STATE, _state = global_record("nballoc.windows", np.dtype([(name, "i8") for name in _FIELDS]))

# Memory.

calloc = _declare(_runtime, "calloc", _WORD, _WORD, _WORD)
realloc = _declare(_runtime, "realloc", _WORD, _WORD, _WORD)
free = _declare(_runtime, "free", types.void, _WORD)
_virtual_alloc = _declare(_kernel32, "VirtualAlloc", _WORD, _WORD, _WORD, _INT, _INT)
_virtual_free = _declare(_kernel32, "VirtualFree", _INT, _WORD, _WORD, _INT)
_query_working_set = _declare(_kernel32, "K32QueryWorkingSetEx", _INT, _WORD, _WORD, _INT)
_declare(_kernel32, "VirtualQuery", _WORD, _WORD, _WORD, _WORD)

_COMMIT, _RESERVE, _DECOMMIT, _RELEASE = 0x1000, 0x2000, 0x4000, 0x8000
_NO_ACCESS, _READ_WRITE = 1, 4
_DISCARD_STEP = 16 << 20
_SECTION_IS_WRITABLE = 0x80000000


def _start_of_mapping(address: int) -> int:
    """Of the library that holds an address."""
    info = (ctypes.c_int64 * 6)()  # MEMORY_BASIC_INFORMATION
    _kernel32.VirtualQuery(address, ctypes.addressof(info), ctypes.sizeof(info))
    return info[1]


def reserve(starts: list[int], nbytes: int) -> None:
    call_into(starts, _kernel32.VirtualAlloc, 0, nbytes, _RESERVE, _NO_ACCESS)


def release(starts: list[int], nbytes: int) -> None:
    start = starts[0]
    del starts[0]
    _kernel32.VirtualFree(start, 0, _RELEASE)


def zeroed(nbytes: int) -> int:
    return _kernel32.VirtualAlloc(0, nbytes, _RESERVE | _COMMIT, _READ_WRITE)


@routine
def commit(address: int, nbytes: int) -> int:
    return _virtual_alloc(address, nbytes, _COMMIT, _READ_WRITE) != 0


@routine
def decommit(address: int, nbytes: int) -> int:
    """To `VirtualFree`, a length of 0 means the whole reservation."""
    return nbytes == 0 or _virtual_free(address, nbytes, _DECOMMIT) != 0


@routine
def discard(address: int, nbytes: int) -> int:
    """Only a page that is committed anew is sure to read as zero.

    At the commit limit, another process may take the bytes in between. The caller counts on its
    pages, so this waits for them, and gives up only a few at a time.
    """
    for start in range(address, address + nbytes, _DISCARD_STEP):
        length = min(_DISCARD_STEP, address + nbytes - start)
        if not decommit(start, length):
            return 0
        while not commit(start, length):
            _sleep(1)
    return 1


@routine
def is_resident(address: int) -> int:
    info = scratch()  # PSAPI_WORKING_SET_EX_INFORMATION
    words_at(info, 2)[0] = address
    return _query_working_set(_THIS_PROCESS, info, 16) == 0 or (words_at(info, 2)[1] & 1) != 0


@routine
def advise_huge_pages(address: int, nbytes: int, wanted: int) -> None:
    """Large pages need a privilege here, and cannot be committed bit by bit."""


def let_malloc_keep_pages() -> None:
    """Only glibc needs that."""


def writable_parts(address: int) -> Iterator[range]:
    """From the library's PE header."""
    base = _start_of_mapping(address)
    header = base + ctypes.c_uint32.from_address(base + 0x3C).value
    count, optional_bytes = struct.unpack("<6xH12xH", ctypes.string_at(header, 22))
    sections = ctypes.string_at(header + 24 + optional_bytes, 40 * count)
    for nbytes, start, flags in struct.iter_unpack("<8xII20xI", sections):
        if flags & _SECTION_IS_WRITABLE:
            yield range(base + start, base + start + nbytes)


# Limits and usage.

_memory_counters = _declare(_kernel32, "K32GetProcessMemoryInfo", _INT, _WORD, _WORD, _INT)
_COUNTERS_BYTES = 72  # PROCESS_MEMORY_COUNTERS: its size and the faults, the peak, the working set


class _MemoryStatus(ctypes.Structure):  # MEMORYSTATUSEX
    _fields_ = (
        ("length", ctypes.c_uint32),
        ("load", ctypes.c_uint32),
        ("physical", ctypes.c_uint64),
        ("spare_physical", ctypes.c_uint64),
        ("commit_limit", ctypes.c_uint64),
        ("spare_commit", ctypes.c_uint64),
        ("addresses", ctypes.c_uint64 * 3),
    )


def _memory_status() -> _MemoryStatus:
    status = _MemoryStatus(ctypes.sizeof(_MemoryStatus))
    _kernel32.GlobalMemoryStatusEx(ctypes.byref(status))
    return status


def machine_memory() -> int:
    return _memory_status().physical


# The commit limit is a few times the memory, so more addresses for one pool would only lie idle.
LARGEST_SHARE = 16 * machine_memory()


@routine
def resident_bytes() -> int:
    counters = scratch()
    is_known = _memory_counters(_THIS_PROCESS, counters, _COUNTERS_BYTES)
    return words_at(counters, 3)[2] if is_known else 0


def process_usage() -> tuple[int, int]:
    counters = ctypes.create_string_buffer(_COUNTERS_BYTES)
    _kernel32.K32GetProcessMemoryInfo(_THIS_PROCESS, ctypes.addressof(counters), _COUNTERS_BYTES)
    faults, peak = struct.unpack_from("<4xIQ", counters)
    return peak, faults


def largest_request() -> int | None:
    """Windows lets the paging file grow to three times the memory. Only a commit can tell more."""
    status = _memory_status()
    return status.commit_limit + 3 * status.physical


def spare_addresses() -> int | None:
    return None


def has_ulimit() -> bool:
    return False


def explain_refusal(nbytes: int) -> str | None:
    status = _memory_status()
    if nbytes <= status.spare_commit:
        return None
    return (
        f"Windows can commit {format_bytes(status.spare_commit)} more, of a commit limit of "
        f"{format_bytes(status.commit_limit)}. Use less memory, or enlarge the paging file."
    )


# Threads.

_TEB_SELF, _TEB_THREAD_ID = 0x30, 0x48  # in the thread's environment block
_NO_KEY = -1  # FLS_OUT_OF_INDEXES

thread_identity, fence = segment_word(GS, _TEB_SELF), compiler_fence
yield_processor = _declare(_kernel32, "SwitchToThread", _INT)
get_thread_value = _declare(_kernel32, "FlsGetValue", _WORD, _INT)
_set_value = _declare(_kernel32, "FlsSetValue", _INT, _INT, _WORD)
_sleep = _declare(_kernel32, "Sleep", types.void, _INT)
_counter = _declare(_kernel32, "QueryPerformanceCounter", _INT, _WORD)
_flush_write_buffers = _declare(_kernel32, "FlushProcessWriteBuffers", types.void)
_create_thread = _declare(_kernel32, "CreateThread", *[_WORD] * 5, _INT, _WORD)
_close_handle = _declare(_kernel32, "CloseHandle", _INT, _WORD)
_process_is_ending = _declare(_ntdll, "RtlDllShutdownInProgress", types.int8)
_exit = _declare(_runtime, "_exit", types.void, _INT)

_kernel32.QueryPerformanceFrequency(ctypes.c_void_p(_STATE["ticks_per_second"].ctypes.data))


@routine
def barrier() -> None:
    _flush_write_buffers()


def enable_barrier() -> bool:
    return True


@routine
def clock() -> int:
    now, rate = scratch(), _state().ticks_per_second
    _counter(now)
    seconds, rest = divmod(words_at(now, 1)[0], rate)
    return seconds * 1_000_000_000 + rest * 1_000_000_000 // rate


@kernel
def sleep_microseconds(count: int) -> None:
    _sleep((count + 999) // 1000)


@routine
def start_thread(function: int, argument: int) -> int:
    handle = _create_thread(0, 0, function, argument, 0, 0)
    if handle != 0:
        _close_handle(handle)
    return handle != 0


def describes_this_thread(identity: int) -> bool:
    own_id = identity and ctypes.c_int64.from_address(identity + _TEB_THREAD_ID).value
    return own_id == threading.get_ident()


@routine
def _on_thread_exit(value: int) -> None:
    """As the process ends, the other threads are killed first, and one may have held a lock."""
    if not _process_is_ending():
        call_pointer(_state().at_thread_exit, value, 0, 0)


def new_thread_key(at_exit: int) -> int | None:
    _STATE["at_thread_exit"] = at_exit
    key = _kernel32.FlsAlloc(ctypes.c_void_p(_on_thread_exit.link()))
    return None if key == _NO_KEY else key


@kernel
def set_thread_value(key: int, value: int) -> bool:
    return _set_value(key, value) != 0


def at_fork(before: int, in_parent: int, in_child: int) -> None:
    """There is no `fork`."""


@routine
def _exit_with_status() -> None:
    _exit(_state().exit_status)


def replace_exit_status(status: int) -> None:
    _STATE["exit_status"] = status
    _runtime._crt_atexit(ctypes.c_void_p(_exit_with_status.link()))
