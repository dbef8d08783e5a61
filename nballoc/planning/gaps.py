"""The bytes that buffers really use, given the gaps in which they are idle.

In a gap `lo-hi` a buffer uses nothing. In a gap `lo-hi@a:b` it uses only its bytes `[a, b)`.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nballoc.planning.arrays import Ints, ints, zeros

GAP = re.compile(r"(-?\d{1,19})-(-?\d{1,19})(@(\d{1,19}):(\d{1,19}))?", re.ASCII)


class Stretches(NamedTuple):
    """During `[lower, upper)`, the buffer in `row` uses `size` bytes, from its byte `start` on."""

    row: Ints
    lower: Ints
    upper: Ints
    start: Ints
    size: Ints

    def offsets(self, buffer_offsets: Ints) -> Ints:
        """Where each stretch lies, or -1 if its buffer has no offset."""
        offsets = buffer_offsets[self.row]
        return np.where(offsets < 0, -1, offsets + self.start)


def whole_stretches(lower: Ints, upper: Ints, size: Ints) -> Stretches:
    return Stretches(np.arange(len(size)), lower, upper, zeros(len(size)), size)


def stretches_of(
    lower: Ints,
    upper: Ints,
    size: Ints,
    gaps: Sequence[str] | None,
    only: NDArray[np.bool_],
) -> Stretches:
    """Cut the buffers for which `only` is true at their gaps, and leave the others whole."""
    whole = whole_stretches(lower, upper, size)
    cut = [row for row, text in enumerate(gaps or ()) if text and only[row]]
    if gaps is None or not cut:
        return whole
    parts = [
        (row, *part)
        for row in cut
        for part in _cut(int(lower[row]), int(upper[row]), int(size[row]), gaps[row])
    ]
    columns = zip(whole, ints(parts).reshape(-1, len(whole)).T, strict=True)
    return Stretches(*(np.concatenate([np.delete(old, cut), new]) for old, new in columns))


def _cut(time: int, upper: int, size: int, gaps: str) -> Iterator[tuple[int, int, int, int]]:
    """What a gap has outside its buffer, or in common with an earlier gap, does not count."""
    numbers = ([int(each or 0) for each in gap.group(1, 2, 4, 5)] for gap in GAP.finditer(gaps))
    for since, until, start, end in sorted(numbers):
        since, until, end = max(since, time), min(until, upper), min(end, size)
        if since < until:
            if time < since:
                yield time, since, 0, size
            if start < end:
                yield since, until, start, end - start
            time = until
    if time < upper:
        yield time, upper, 0, size
