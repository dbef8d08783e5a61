"""Reserve and return address space."""

import ctypes
import functools
import mmap
import os
import resource
from contextlib import suppress

from nballoc.errors import AllocationError
from nballoc.system import native
from nballoc.system.posix import PRIVATE, READ_WRITE, libc
from nballoc.units import round_up

HUGE_PAGE = 2 << 20
_ADDRESS_BUDGET = 1 << 46  # half of what a process has

_mapped: dict[int, int] = {}


def machine_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE


def process_usage() -> tuple[int, int]:
    """The peak resident bytes of this process, and its page faults."""
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_maxrss * native.RESIDENT_UNIT, usage.ru_minflt + usage.ru_majflt


def largest_request() -> int:
    """The most that the system grants at once, as it would to `np.empty`."""
    with suppress(OSError, KeyError):
        if native.refuses_huge_requests():
            return machine_memory() + native.swap_bytes()
    return _ADDRESS_BUDGET


def spare_memory() -> int:
    """The bytes that the machine can still provide, swap included."""
    with suppress(OSError, KeyError):
        return native.spare_bytes()
    return _ADDRESS_BUDGET


def fair_share() -> int:
    """The address space that one reservation may take without starving the process."""
    share = (_ADDRESS_BUDGET - sum(_mapped.copy().values())) // 256
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit != resource.RLIM_INFINITY:
        with suppress(OSError, KeyError):
            limit -= native.mapped_bytes()
        share = min(share, limit // 4)
    return max(share, HUGE_PAGE) // HUGE_PAGE * HUGE_PAGE


def _map(nbytes: int, protection: int, flags: int) -> int:
    is_possible = nbytes <= _ADDRESS_BUDGET
    address: int = libc.mmap(0, nbytes, protection, flags, -1, 0) if is_possible else -1
    if address == -1:
        raise AllocationError(nbytes, 0, 0, nbytes, "system")
    return address


def reserve(nbytes: int, alignment: int = 1, small_bytes: int = HUGE_PAGE) -> int:
    """Addresses that cost no memory and cannot be used until they are committed.

    All but the first `small_bytes` get huge pages, so a small allocator stays small.
    """
    nbytes, alignment = round_up(max(nbytes, 1), mmap.PAGESIZE), max(alignment, HUGE_PAGE)
    start = _map(nbytes + alignment, 0, PRIVATE)
    address = round_up(start, alignment)
    if address != start:
        libc.munmap(start, address - start)
    libc.munmap(address + nbytes, start + alignment - address)
    if nbytes > small_bytes:
        native.prefer_huge_pages(address + small_bytes, nbytes - small_bytes)
    _mapped[address] = nbytes
    return address


def zeroed(nbytes: int) -> int:
    """Memory that is usable at once, and costs only the pages that get touched."""
    address = _map(nbytes, READ_WRITE, PRIVATE | native.NO_RESERVE)
    _mapped[address] = nbytes
    return address


def unmap(address: int) -> None:
    libc.munmap(address, _mapped.pop(address))


@functools.cache
def let_malloc_keep_pages() -> None:
    """Do to glibc what freeing one large array does.

    It maps and unmaps every block that is larger than any it has seen freed, up to 32 MiB. Once
    the arrays go elsewhere it sees none, and C libraries would fault their pages in at each call.
    """
    libc.malloc.restype = ctypes.c_void_p
    libc.free(ctypes.c_void_p(libc.malloc(ctypes.c_size_t(31 << 20))))
