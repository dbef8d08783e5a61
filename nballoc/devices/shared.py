"""Memory that other processes can map: one anonymous file, behind one descriptor."""

import errno
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice

from nballoc import system
from nballoc.devices.base import Device, Region
from nballoc.system import mapping, shared_memory
from nballoc.units import round_up

_STRIPE = 2 << 20  # pages are obtained and given back in runs of this size
_RETAINED_STRIPES = 128


class SharedDevice(Device):
    """Shared memory without a name, which vanishes with the last process that maps it.

    It has its full size from the start, and costs only the pages in use. Linux only.
    """

    def __init__(self) -> None:
        shared_memory.require_shared_memory()
        super().__init__()
        self._range, self._descriptor = mapping.Reservation(), -1
        self._users: dict[int, int] = {}  # stripe -> the committed ranges that touch it
        self._idle: dict[int, None] = {}  # stripes with pages and without users, oldest first

    def __repr__(self) -> str:
        return "SharedDevice()"

    def _open(self, limit: int | None, alignment: int) -> Region:
        if limit is None:
            limit = min(
                mapping.machine_memory(), mapping.fair_share(), mapping.spare_addresses() // 8
            )
        limit -= limit % alignment
        length = round_up(max(limit, 1), _STRIPE)
        self._range = mapping.Reservation()
        address = self._range.obtain(length, alignment)
        try:
            self._range.committed = length  # to unmap too much is harmless
            self._descriptor = system.native.map_new_file(address, length)
        except OSError:  # unless something else is mapped there
            self._range.committed = 0
            raise
        return Region(address, limit, length, limit, largest_request=mapping.largest_request())

    def _close(self, committed: int) -> None:
        self._range.release()
        descriptor, self._descriptor, self._users, self._idle = self._descriptor, -1, {}, {}
        if descriptor >= 0:
            os.close(descriptor)

    def _commit(self, offset: int, nbytes: int, spare_memory: Callable[[], int]) -> None:
        """Obtain the pages of a range now, so that no write to it can fault. Raises `OSError`."""
        stripes = _stripes(offset, nbytes)
        missing = [each for each in stripes if each not in self._users and each not in self._idle]
        # Asked for too much, the kernel would sooner kill a process than refuse.
        if missing and len(missing) * _STRIPE > spare_memory():
            raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))
        try:
            for start, length in _runs(missing):
                system.native.obtain_pages(self._descriptor, start, length)
        except OSError:
            self._punch(missing)
            raise
        for stripe in stripes:
            self._users[stripe] = self._users.get(stripe, 0) + 1
            self._idle.pop(stripe, None)

    def _uncommit(self, offset: int, nbytes: int) -> None:
        """Undo `_commit`. The most recently used pages stay, for the next range."""
        first, within = divmod(offset, _STRIPE)
        if 0 < nbytes <= _STRIPE - within and self._users[first] > 1:  # most small ranges
            self._users[first] -= 1
            return
        for stripe in reversed(_stripes(offset, nbytes)):  # the front is reused first
            self._users[stripe] -= 1
            if not self._users[stripe]:
                del self._users[stripe]
                self._idle[stripe] = None
        if len(self._idle) > _RETAINED_STRIPES:
            surplus = sorted(islice(self._idle, len(self._idle) - _RETAINED_STRIPES))
            for stripe in surplus:
                del self._idle[stripe]
            self._punch(surplus)

    def _punch(self, stripes: list[int]) -> None:
        for start, length in _runs(stripes):
            system.native.return_pages(self._descriptor, start, length)


def _stripes(offset: int, nbytes: int) -> range:
    return range(offset // _STRIPE, (offset + nbytes - 1) // _STRIPE + 1) if nbytes else range(0)


def _runs(stripes: Iterable[int]) -> Iterator[tuple[int, int]]:
    """The offset and length of each run of consecutive stripes."""
    for _, group in groupby(enumerate(stripes), lambda pair: pair[1] - pair[0]):
        run = [stripe for _, stripe in group]
        yield run[0] * _STRIPE, len(run) * _STRIPE
