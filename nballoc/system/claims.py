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

    def claim(self, starts: list[int], nbytes: int) -> None:
        """Append the start of a new range to the list, if there is one that long."""
        self._mutex.run(self._claim, starts, nbytes)

    def give_back(self, starts: list[int], nbytes: int) -> None:
        """Undo `claim`, and empty the list. It takes no lock, because finalizers call it."""
        start = starts[0]
        del starts[0]
        self._returned.append((start, start + nbytes))

    def _claim(self, starts: list[int], nbytes: int) -> None:
        while self._returned:
            self._merge_first_returned()
        for position, (start, end) in enumerate(self._unclaimed):
            if (rest := start + nbytes) <= end:
                self._unclaimed[position : position + 1] = [(rest, end)] if rest < end else []
                starts.append(start)
                return

    def _merge_first_returned(self) -> None:
        unclaimed, (start, end) = self._unclaimed, self._returned[0]
        first = last = bisect.bisect(unclaimed, (start, end))
        if first > 0 and unclaimed[first - 1][1] == start:
            first, start = first - 1, unclaimed[first - 1][0]
        if last < len(unclaimed) and unclaimed[last][0] == end:
            last, end = last + 1, unclaimed[last][1]
        unclaimed[first:last] = [(start, end)]
        del self._returned[0]
