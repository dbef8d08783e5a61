"""Greedy placement: each buffer, in a given order, goes into the lowest hole that fits.

There is no conflict graph. A segment tree over the sections holds, for each node, two sorted
lists of merged address ranges: those in use throughout the node, and those in use at any time in
it. The holes for a buffer then lie between the ranges of O(log n) lists.
"""

from collections.abc import Iterator
from typing import Annotated

import numpy as np

from nballoc.compiler.decorators import entry, kernel
from nballoc.compiler.language.addresses import address_of, move_bytes
from nballoc.planning.arrays import Ints, Rows, doubled
from nballoc.planning.packing.base import (
    DONE,
    INFINITY,
    NEEDS_ROOM,
    PAUSED,
    SLICE,
    Packing,
    Step,
    align,
)
from nballoc.planning.packing.problem import Problem

_THROUGHOUT, _AT_TIMES = 0, 1
_RANGE = np.dtype([("low", "i8"), ("high", "i8")], align=True)
_LIST = np.dtype([("start", "i8"), ("length", "i4"), ("room", "i4")], align=True)
_CURSOR = np.dtype([("at", "i8"), ("stop", "i8")], align=True)
_RANGE_BYTES = _RANGE.itemsize


class Fit(Packing):
    """Its buffers are sorted in the order of placement, but `offset` is in that of the problem."""

    order: Ints
    placed_count: int
    top: int
    give_up_at: int
    leaves: int
    lists: Annotated[Rows, _LIST]  # two for each node; each is a run of `ranges`
    ranges: Annotated[Rows, _RANGE]
    range_count: int
    cursors: Annotated[Rows, _CURSOR]  # into the lists that a buffer must avoid
    cursor_count: int

    def __init__(self, problem: Problem, order: Ints, give_up_at: int) -> None:
        super().__init__(problem, order)
        self.order, self.give_up_at = order, give_up_at
        self.leaves = 1 << problem.sections.bit_length()
        self.lists = np.zeros(4 * self.leaves, _LIST)
        self.ranges = np.empty(4 * self.count, _RANGE)
        self.cursors = np.zeros(4 * (self.height + 2), _CURSOR)


@kernel
def _move_ranges(fit: Fit, target: int, source: int, count: int) -> None:
    move_bytes(address_of(fit.ranges[target]), address_of(fit.ranges[source]), count * _RANGE_BYTES)


@kernel
def _add_range(fit: Fit, number: int, low: int, high: int) -> bool:
    """Merge a range into a list, which moves to twice the room when it is full.

    Returns False if `ranges` has no such room.
    """
    header, ranges = fit.lists[number], fit.ranges
    start, length = header.start, header.length
    before, upper = 0, length
    while before < upper:  # count the ranges that end below this one
        middle = (before + upper) >> 1
        if ranges[start + middle].high < low:
            before = middle + 1
        else:
            upper = middle
    after, at = before, start + before
    if before < length and ranges[at].low <= low and high <= ranges[at].high:
        return True
    while after < length and ranges[start + after].low <= high:
        low, high = min(low, ranges[start + after].low), max(high, ranges[start + after].high)
        after += 1
    if after == before and length == header.room:
        room = max(2 * length, 1)
        if fit.range_count + room > len(ranges):
            return False
        _move_ranges(fit, fit.range_count, start, length)
        start = fit.range_count
        header.start, header.room, at = start, room, start + before
        fit.range_count += room
    if after != before + 1 and after < length:
        _move_ranges(fit, at + 1, start + after, length - after)
        fit.work += (length - after) >> 2
    ranges[at].low, ranges[at].high = low, high
    header.length = length + 1 - (after - before)
    return True


@kernel
def _add_cursor(fit: Fit, number: int) -> None:
    header, cursor = fit.lists[number], fit.cursors[fit.cursor_count]
    start, length = header.start, header.length
    cursor.at, cursor.stop = start, start + length
    fit.cursor_count += length != 0


@kernel
def _visit(fit: Fit, first: int, end: int, low: int, high: int) -> bool:
    """Occupy `[low, high)` during the sections, or with an empty range, gather what is occupied.

    Returns False if `ranges` is full. Doing it again is harmless.
    """
    left, right = first + fit.leaves, end + fit.leaves
    for level in range(fit.height + 1):
        inner, outer = (left + (1 << level) - 1) >> level, right >> level
        leftmost, rightmost = left >> level, (right - 1) >> level
        for choice in range(4):
            node = (leftmost, inner, outer - 1, rightmost)[choice]
            if choice == 0 or choice == 3:  # a node that the sections cover in part
                is_due = not (inner <= node < outer) and (choice == 0 or rightmost != leftmost)
                read, writes = _THROUGHOUT, 1
            else:  # a node that they cover, unless they cover its parent too
                is_due = inner < outer and (node & 1) == (choice & 1)
                read, writes = _AT_TIMES, 2 if level else 1
            if is_due and low == high:
                _add_cursor(fit, 2 * node + read)
            for which in range(writes if is_due and low < high else 0):
                if not _add_range(fit, 2 * node + _AT_TIMES - which, low, high):
                    return False
    fit.work += 16 * (fit.height + 1)
    return True


@kernel
def _find_hole(fit: Fit, size: int, alignment: int) -> int:
    ranges, cursors, cursor_count = fit.ranges, fit.cursors, fit.cursor_count
    low = 0
    while True:
        following, passed = INFINITY, 0
        for each in range(cursor_count):
            cursor = cursors[each]
            while cursor.at < cursor.stop:
                used = ranges[cursor.at]
                if used.low > low:
                    following = min(following, used.low)
                    break
                low = max(low, used.high)
                cursor.at += 1
                passed += 1
        fit.work += 4 * cursor_count + 2 * passed
        if following > low:  # [low, following) is free
            offset = align(low, alignment)
            if offset + size <= following:
                return offset
            low = following


@entry
def advance(fit: Fit) -> int:
    fit.work = 0
    while fit.placed_count < fit.count and fit.work < SLICE and fit.top <= fit.give_up_at:
        buffer = fit.placed_count
        first, end = fit.first[buffer], fit.end[buffer]
        size, low = fit.size[buffer], fit.pin[buffer]
        if low < 0:
            fit.cursor_count = 0
            _visit(fit, first, end, 0, 0)
            low = _find_hole(fit, size, fit.alignment[buffer])
        if not _visit(fit, first, end, low, low + size):
            fit.pin[buffer] = low  # so that the next try goes to the same place
            return NEEDS_ROOM
        fit.offset[fit.order[buffer]], fit.top = low, max(fit.top, low + size)
        fit.placed_count += 1
    return DONE if fit.placed_count == fit.count or fit.top > fit.give_up_at else PAUSED


def place_in_order(problem: Problem, order: Ints, give_up_at: int) -> Iterator[Step]:
    """The last step has the offsets, unless they pass `give_up_at`."""
    pins_first = order[np.argsort(problem.pin[order] < 0, kind="stable")]
    fit = Fit(problem, pins_first, give_up_at)
    while (status := advance.call(fit.address)) != DONE:
        if status == NEEDS_ROOM:
            fit.ranges = doubled(fit.ranges)
        yield Step(fit.work)
    yield Step(fit.work, fit.offset if fit.top <= give_up_at else None)
