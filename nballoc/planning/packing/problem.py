"""Lifetimes, reduced to what matters for packing them.

Time becomes sections, one for each maximal set of buffers that are live together. Bytes become
units, the coarsest in which some best plan can be written. Buffers that can collide with nothing
drop out, and the rest are sorted by their first section.

The result is the same whatever the order of the rows and the direction of time, and so is the plan.
"""

import numpy as np
from numpy.typing import NDArray

from nballoc.planning.arrays import Ints, order_by, stable_order
from nballoc.planning.lifetimes import Lifetimes

_STIR = np.uint64(0x9E3779B97F4A7C15)


class Problem:
    def __init__(self, lifetimes: Lifetimes) -> None:
        self.lifetimes = lifetimes
        used = lifetimes._table.stretches()
        kept = np.flatnonzero((used.size > 0) & (used.lower < used.upper))
        rows, lower, upper, _, nbytes = (column[kept] for column in used)
        pin, duration = used.offsets(lifetimes.offset)[kept], (upper - lower).view(np.uint64)
        alignment = lifetimes.alignment[rows]
        alignment[np.maximum(pin, 0) % alignment != 0] = 1  # the window of a gap
        traits = nbytes, alignment, pin, duration.view(np.int64)
        first, end = _facing_forwards(*_sections(lower, upper), traits)
        order = order_by(first * (end.max(initial=0) + 1) + end, *traits)
        self.rows, self.first, self.end = rows[order], first[order], end[order]
        self.count, self.sections = len(rows), int(self.end.max(initial=0))
        self.span, self.nbytes = self.end - self.first, nbytes[order]
        pin, alignment = pin[order], alignment[order]
        self.duration = duration[order].astype(np.float64)
        self.area = self.duration * self.nbytes
        self.unit = _unit(self.nbytes, alignment, pin[pin >= 0])
        self.size, self.alignment = -(-self.nbytes // self.unit), -(-alignment // self.unit)
        self.pin = pin // self.unit  # -1 stays -1
        self.load = self.sum_by_section(self.size)
        lowest_tops = np.maximum(lifetimes.offset, 0) + lifetimes.size
        self.bound = max(self._least_peak(), int(lowest_tops.max(initial=0)))

    def crosses(self, section: int | np.integer) -> NDArray[np.bool_]:
        """Whether each buffer is live in the section."""
        return (self.first <= section) & (section < self.end)

    def by_descending(self, *keys: NDArray[np.number]) -> Ints:
        """Buffer numbers by the first key, then the next.

        A key of floats must not be negative, so that its bits sort as it does.
        """
        return order_by(*(-key.view(np.int64) for key in keys))

    def fullest_crossed(self) -> Ints:
        """For each buffer, the load of the fullest section that it crosses. O(n log n)."""
        result, window, width = np.empty_like(self.size), self.load, 1
        while len(rows := np.flatnonzero(self.span >= width)):
            result[rows] = np.maximum(window[self.first[rows]], window[self.end[rows] - width])
            window, width = np.maximum(window[:-width], window[width:]), 2 * width
        return result

    def sum_by_section(self, values: Ints) -> Ints:
        change = np.zeros(self.sections + 1, np.int64)
        np.add.at(change, self.first, values)
        np.subtract.at(change, self.end, values)
        return np.cumsum(change[:-1])

    def _least_peak(self) -> int:
        """In the fullest section, only the topmost buffer can do without its padding."""
        if self.count == 0:
            return 0
        fullest = self.load.argmax()
        padding = (self.size * self.unit - self.nbytes)[self.crosses(fullest)]
        return max(
            int(self.sum_by_section(self.nbytes).max()),
            int(self.load[fullest] * self.unit - padding.max()),
        )

    def peak(self, offsets: Ints) -> int:
        """The highest byte that these buffers use, given offsets in units."""
        return int((offsets * self.unit + self.nbytes).max(initial=0))

    def peak_below(self, nbytes: int) -> int:
        """The highest peak under `nbytes` that a plan could have."""
        return int(((nbytes - 1 - self.nbytes) // self.unit * self.unit + self.nbytes).max())

    def peak_above(self, nbytes: int) -> int:
        """The lowest peak over `nbytes` that a plan could have."""
        return int((((nbytes - self.nbytes) // self.unit + 1) * self.unit + self.nbytes).min())

    def byte_offsets(self, offsets: Ints) -> Ints:
        """An offset for every row of the lifetimes."""
        result = np.maximum(self.lifetimes.offset, 0)
        is_free = self.pin < 0
        result[self.rows[is_free]] = offsets[is_free] * self.unit
        return result


def _sections(lower: Ints, upper: Ints) -> tuple[Ints, Ints]:
    """Each buffer's first and end section. A section closes where an end follows a start."""
    times = np.concatenate([upper, lower])
    order = stable_order(times)  # at one time, ends come first
    is_start = order >= len(upper)
    closes_section = np.concatenate([[False], is_start[:-1] & ~is_start[1:]])[: len(order)]
    section = np.empty(len(order), np.int64)
    section[order] = np.cumsum(closes_section)
    return section[len(upper) :], section[: len(upper)]


def _facing_forwards(first: Ints, end: Ints, traits: tuple[Ints, ...]) -> tuple[Ints, Ints]:
    """The sections as they are or reversed: whichever gives the buffers the lower sum of hashes."""
    last, common = end.max(initial=0), _hashed(np.zeros(len(first), np.uint64), *traits)
    directions = (first, end), (last - end, last - first)
    return min(directions, key=lambda sections: int(_hashed(common, *sections).sum()))


def _hashed(hashes: NDArray[np.uint64], *columns: Ints) -> NDArray[np.uint64]:
    for column in columns:
        hashes = (hashes + column.view(np.uint64)) * _STIR
        hashes ^= hashes >> 29
    return hashes


def _unit(size: Ints, alignment: Ints, pins: Ints) -> int:
    """Every offset is a multiple of this, once each buffer has dropped as far as it can."""
    common = int(np.gcd.reduce(alignment, initial=0)) or 1
    unit = int(np.gcd.reduce(np.concatenate([-(-size // common) * common, pins]), initial=0)) or 1
    while len(awkward := alignment[(unit % alignment != 0) & (alignment % unit != 0)]):
        unit = int(np.gcd.reduce(awkward, initial=unit))
    return unit
