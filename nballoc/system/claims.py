"""Share out addresses that nothing else uses, without mapping them.

`ulimit -v` and batch schedulers count reserved addresses as if they were memory. So a range is
only claimed here, and its parts are mapped as they are needed. The system places its own mappings
next to earlier ones, and so stays terabytes away.
"""

import bisect
import collections
import itertools
import os

from nballoc._locks import Mutex
from nballoc.units import round_up


def quiet_addresses(*landmarks: int) -> range:
    """The middle half of the longest stretch between addresses that are known to be in use.

    It starts at a random place, so that two copies of nballoc in one process do not meet.
    """
    low, high = max(itertools.pairwise(sorted((0, *landmarks))), key=lambda ends: ends[1] - ends[0])
    quarter = (high - low) // 4
    return range(low + quarter + int.from_bytes(os.urandom(8)) % (quarter // 8), high - quarter)


class Claims:
    """First fit over a sorted list of the unclaimed ranges."""

    def __init__(self, addresses: range) -> None:
        self._unclaimed = [(addresses.start, addresses.stop)]
        self._returned: collections.deque[tuple[int, int]] = collections.deque()
        self._mutex = Mutex()

    def claim(self, nbytes: int, alignment: int) -> int:
        """Returns 0 if there is no such range."""
        return self._mutex.run(self._claim, nbytes, alignment)

    def give_back(self, address: int, nbytes: int) -> None:
        """It takes no lock, because finalizers call it."""
        self._returned.append((address, address + nbytes))

    def _claim(self, nbytes: int, alignment: int) -> int:
        while self._returned:
            self._merge(*self._returned.popleft())
        for position, (start, end) in enumerate(self._unclaimed):
            address = round_up(start, alignment)
            if address + nbytes <= end:
                sides = (start, address), (address + nbytes, end)
                self._unclaimed[position : position + 1] = [(a, b) for a, b in sides if a < b]
                return address
        return 0

    def _merge(self, start: int, end: int) -> None:
        unclaimed = self._unclaimed
        first = last = bisect.bisect(unclaimed, (start, end))
        if first > 0 and unclaimed[first - 1][1] == start:
            first, start = first - 1, unclaimed[first - 1][0]
        if last < len(unclaimed) and unclaimed[last][0] == end:
            last, end = last + 1, unclaimed[last][1]
        unclaimed[first:last] = [(start, end)]
