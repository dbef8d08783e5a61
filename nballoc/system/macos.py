"""What is particular to macOS. `linux.py` says what each name does."""

import resource
from collections.abc import Iterator

from numba import types

from nballoc._interrupts import call_into
from nballoc.compiler.decorators import routine
from nballoc.compiler.language.addresses import scratch, words_at
from nballoc.compiler.language.atomics import processor_fence
from nballoc.compiler.language.llvm import c_function
from nballoc.system import posix
from nballoc.system.posix import FIXED, PRIVATE, READ_WRITE, libc, map_pages

REFUSAL = None
HAS_SHARED_MEMORY = False
ADDRESS_BUDGET = LARGEST_SHARE = 1 << 46

_WORD, _INT = types.int64, types.int32
_getpid = c_function("getpid", _INT)
_proc_pidinfo = c_function("proc_pidinfo", _INT, _INT, _INT, _WORD, _WORD, _INT)
_PROC_PIDTASKINFO, _TASKINFO_BYTES = 4, 96  # the second word is `pti_resident_size`

# Memory.


def reserve(starts: list[int], nbytes: int) -> None:
    call_into(starts, libc.mmap, 0, nbytes, 0, PRIVATE, -1, 0)


def release(starts: list[int], nbytes: int) -> None:
    start = starts[0]
    del starts[0]
    libc.munmap(start, nbytes)


def zeroed(nbytes: int) -> int:
    return max(libc.mmap(0, nbytes, READ_WRITE, PRIVATE, -1, 0), 0)


@routine
def commit(address: int, nbytes: int) -> int:
    return map_pages(address, nbytes, READ_WRITE, PRIVATE | FIXED, -1, 0) == address


@routine
def decommit(address: int, nbytes: int) -> int:
    return map_pages(address, nbytes, 0, PRIVATE | FIXED, -1, 0) == address


discard = commit  # `madvise` does not promise zeros here, so map new pages over the old
is_resident = posix.is_resident


@routine
def advise_huge_pages(address: int, nbytes: int, wanted: int) -> None:
    """There is no such advice."""


def let_malloc_keep_pages() -> None:
    """Only glibc needs that."""


# Limits and usage.


@routine
def resident_bytes() -> int:
    info = scratch()
    filled = _proc_pidinfo(_getpid(), _PROC_PIDTASKINFO, 0, info, _TASKINFO_BYTES)
    return words_at(info, 2)[1] if filled == _TASKINFO_BYTES else 0


def process_usage() -> tuple[int, int]:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_maxrss, usage.ru_minflt + usage.ru_majflt


def largest_request() -> int | None:
    return None


def spare_addresses() -> int | None:
    return None


def has_ulimit() -> bool:
    return False


def explain_refusal(nbytes: int) -> str | None:
    return None


def writable_parts(address: int) -> Iterator[range]:
    raise OSError("nballoc does not read the headers of libraries on macOS")


# Threads. No call makes other threads execute a fence, so each side executes its own.

thread_identity, fence = posix.pthread_self, processor_fence


@routine
def barrier() -> None:
    processor_fence()


def enable_barrier() -> bool:
    return True
