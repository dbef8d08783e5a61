"""Reserve and return address space."""

import functools
import os
from contextlib import suppress

from nballoc.errors import AllocationError
from nballoc.system.current import family, native
from nballoc.units import round_up

HUGE_PAGE = 2 << 20
_ADDRESS_BUDGET = 1 << 46  # half of what a process has

_reserved: dict["Reservation", int] = {}  # the length of each
_total = [0]  # of those lengths. A race makes it inexact, which does no harm.

machine_memory, process_usage = family.machine_memory, native.process_usage
has_ulimit = native.has_ulimit
let_malloc_keep_pages = functools.cache(native.let_malloc_keep_pages)


def largest_request() -> int:
    """The most that the system grants at once, as it would to `np.empty`."""
    with suppress(OSError, KeyError):
        return native.largest_request() or _ADDRESS_BUDGET
    return _ADDRESS_BUDGET


def spare_memory() -> int:
    """The bytes that the machine can still provide, swap included."""
    with suppress(OSError, KeyError):
        return native.spare_bytes()
    return _ADDRESS_BUDGET


def spare_addresses() -> int:
    """How many more bytes `ulimit -v` lets this process map."""
    spare = native.spare_addresses()
    return _ADDRESS_BUDGET if spare is None else spare


def explain_refusal(nbytes: int) -> str:
    """Why the system has refused so many bytes, and what the user can do."""
    with suppress(OSError, KeyError):
        if reason := native.explain_refusal(nbytes):
            return reason
    if nbytes > largest_request():
        return "That is more than this machine's memory and swap together. Ask for less."
    return "The operating system refused the memory. Ask for less, or free some elsewhere."


def wants_huge_pages() -> bool:
    return os.environ.get("NUMPY_MADVISE_HUGEPAGE") != "0"


def fair_share() -> int:
    """The addresses that one reservation may take, so that thousands more still find room."""
    share = (native.ADDRESS_BUDGET - _total[0]) // (32 + len(_reserved) // 3)
    return max(min(share, native.LARGEST_SHARE), HUGE_PAGE) // HUGE_PAGE * HUGE_PAGE


class Reservation:
    """Addresses that count against no limit, and cannot be used until they are committed.

    Its owner stores it first, and only then calls `obtain`. So wherever Ctrl-C arrives, `release`
    still finds the range. Releasing again is harmless, and finishes an interrupted release.
    """

    def __init__(self) -> None:
        self.address = self.nbytes = 0
        self.committed = 0  # the bytes at its start. No others may be left at `release`.
        self._starts: list[int] = []

    def obtain(self, nbytes: int, alignment: int = 1) -> int:
        """Returns the address."""
        rounded, alignment = round_up(max(nbytes, 1), HUGE_PAGE), max(alignment, HUGE_PAGE)
        _reserved[self] = length = rounded + alignment
        _total[0] += length
        if length <= native.ADDRESS_BUDGET:
            native.reserve(self._starts, length)
        if not self._has_range():
            raise AllocationError(rounded, 0, 0, nbytes, "system")._explained(
                "This process has no range of addresses that long. Set a lower `limit`."
            )
        self.address, self.nbytes = round_up(self._starts[0], alignment), nbytes
        return self.address

    def _has_range(self) -> bool:
        return bool(self._starts) and self._starts[0] > 0

    def release(self) -> None:
        """Pages that the system will not decommit keep their addresses for good."""
        if self not in _reserved:
            return
        committed = self.committed
        if self._has_range() and (not committed or native.decommit(self.address, committed)):
            native.release(self._starts, _reserved[self])
        _total[0] -= _reserved[self]
        del _reserved[self]


def zeroed(nbytes: int) -> int:
    """Memory for good, which is usable at once and costs only the pages that get touched."""
    if not (address := native.zeroed(nbytes)):
        raise AllocationError(nbytes, 0, 0, nbytes, "system")._explained(explain_refusal(nbytes))
    return address
