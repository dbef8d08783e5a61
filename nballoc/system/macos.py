"""What is particular to macOS. It offers the same names as `linux.py`."""

from typing import Any

from nballoc.compiler.decorators import routine
from nballoc.system.posix import FIXED, PRIVATE, READ_WRITE, libc, map_pages
from nballoc.units import round_up

NO_RESERVE = 0
RESIDENT_UNIT = 1
ADDRESS_BUDGET = 1 << 46


def reserve(nbytes: int, alignment: int) -> int:
    start = libc.mmap(0, nbytes + alignment, 0, PRIVATE, -1, 0)
    if start == -1:
        return 0
    address = round_up(start, alignment)
    if address != start:
        libc.munmap(start, address - start)
    libc.munmap(address + nbytes, start + alignment - address)
    return address


def release(address: int, nbytes: int) -> None:
    libc.munmap(address, nbytes)


@routine
def commit(address: int, nbytes: int) -> int:
    return map_pages(address, nbytes, READ_WRITE, PRIVATE | FIXED, -1, 0) == address


@routine
def decommit(address: int, nbytes: int) -> int:
    return map_pages(address, nbytes, 0, PRIVATE | FIXED, -1, 0) == address


discard = commit  # `madvise` does not promise zeros here, so map new pages over the old


@routine
def barrier() -> None:
    """Never needed, since without `enable_barrier` every call takes the lock."""


def enable_barrier() -> bool:
    return False


@routine
def advise_huge_pages(address: int, nbytes: int, wanted: int) -> None:
    """There is no such advice."""


@routine
def is_resident(address: int) -> int:
    return 1


@routine
def resident_bytes() -> int:
    return 0


def explain_refusal(nbytes: int) -> str | None:
    return None


def refuses_huge_requests() -> bool:
    return False


def _unknown(*_: int) -> Any:
    raise OSError("macOS does not tell")


swap_bytes = spare_bytes = mapped_bytes = writable_parts = _unknown
