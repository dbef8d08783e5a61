"""Greedy placement: each buffer, in a given order, goes into the first or the tightest hole.

There is no conflict graph. A segment tree over the sections holds, for each node, two sorted
lists of merged address ranges: those taken throughout the node, and those taken at any time in
it. The holes for a buffer then lie between the ranges of O(log n) lists.
"""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np

from nballoc.compiler.addresses import move_bytes, record_at, words_at
from nballoc.compiler.decorators import entry, kernel
from nballoc.planning.arrays import Ints
from nballoc.planning.packing.problem import Problem
from nballoc.planning.packing.records import (
    DONE,
    INFINITY,
    NEEDS_ROOM,
    PAUSED,
    SLICE,
    Record,
    record_type,
    zeros,
)

_FIT = record_type(
    *("count", "first", "end", "size", "alignment", "pin", "order", "offset"),
    *("tightest", "position", "work", "top", "give_up_at"),
    *("leaves", "height"),  # no buffer is long enough to need a node above this height
    "lists",  # for each list: where in the pool it starts, and room << 32 | length
    *("pool", "pool_used", "pool_room"),
    *("cursors", "cursor_count"),  # the lists that a buffer must avoid: position and end
)
Fit = Annotated[Any, _FIT]
_fit_at = record_at(_FIT)
_THROUGHOUT, _AT_TIMES = 0, 1
_ADDED, _WAS_THERE, _NO_ROOM = range(3)


@kernel
def _add_range(fit: Fit, number: int, low: int, high: int) -> int:
    """Merge a range into a list, which moves to twice the room when it is full."""
    header, pool = words_at(fit.lists + 16 * number, 2), words_at(fit.pool, fit.pool_room)
    start, length = header[0], header[1] & 0xFFFFFFFF
    room = header[1] >> 32
    before, upper = 0, length
    while before < upper:  # count the ranges that end below this one
        middle = before + upper >> 1
        if pool[start + 2 * middle + 1] < low:
            before = middle + 1
        else:
            upper = middle
    after, at = before, start + 2 * before
    if before < length and pool[at] <= low and high <= pool[at + 1]:
        return _WAS_THERE
    while after < length and pool[start + 2 * after] <= high:
        low, high = min(low, pool[start + 2 * after]), max(high, pool[start + 2 * after + 1])
        after += 1
    if after == before and length == room:
        room = max(2 * room, 1)
        if fit.pool_used + 2 * room > fit.pool_room:
            return _NO_ROOM
        move_bytes(fit.pool + 8 * fit.pool_used, fit.pool + 8 * start, 16 * length)
        start = header[0] = fit.pool_used
        fit.pool_used += 2 * room
        at = start + 2 * before
    if after != before + 1 and after < length:
        move_bytes(
            fit.pool + 8 * at + 16, fit.pool + 8 * (start + 2 * after), 16 * (length - after)
        )
        fit.work += length - after >> 2
    pool[at], pool[at + 1] = low, high
    header[1] = room << 32 | length + 1 - (after - before)
    return _ADDED


@kernel
def _watch(fit: Fit, number: int) -> None:
    header = words_at(fit.lists + 16 * number, 2)
    length = header[1] & 0xFFFFFFFF
    cursor = words_at(fit.cursors + 16 * fit.cursor_count, 2)
    cursor[0], cursor[1] = header[0], header[0] + 2 * length
    fit.cursor_count += length != 0


@kernel
def _visit(fit: Fit, first: int, end: int, low: int, high: int) -> bool:
    """Take `[low, high)` during the sections, or with an empty range, gather what is taken.

    Returns False if the pool is full. Doing it again is harmless.
    """
    left, right = first + fit.leaves, end + fit.leaves
    for level in range(fit.height + 1):
        inner, outer = left + (1 << level) - 1 >> level, right >> level
        leftmost, rightmost = left >> level, right - 1 >> level
        for choice in range(4):
            node = (leftmost, inner, outer - 1, rightmost)[choice]
            if choice == 0 or choice == 3:  # a node that the sections cover in part
                is_due = not inner <= node < outer and (choice == 0 or rightmost != leftmost)
                read, writes = _THROUGHOUT, 1
            else:  # a node that they cover, unless they cover its parent too
                is_due = inner < outer and node & 1 == choice & 1
                read, writes = _AT_TIMES, 2 if level else 1
            if is_due and low == high:
                _watch(fit, 2 * node + read)
            for which in range(writes if is_due and low < high else 0):
                if _add_range(fit, 2 * node + _AT_TIMES - which, low, high) == _NO_ROOM:
                    return False
    fit.work += 16 * (fit.height + 1)
    return True


@kernel
def _find_hole(fit: Fit, size: int, alignment: int) -> int:
    cursors, pool = words_at(fit.cursors, 2 * fit.cursor_count), words_at(fit.pool, fit.pool_room)
    best, best_length, low = -1, INFINITY, 0
    while True:
        following, reached = INFINITY, low
        for each in range(0, len(cursors), 2):
            at, stop = cursors[each], cursors[each + 1]
            while at < stop and pool[at] <= reached:
                reached = max(reached, pool[at + 1])
                at += 2
            fit.work += 4 + at - cursors[each]
            cursors[each] = at
            if at < stop:
                following = min(following, pool[at])
        low = reached
        if following > low:  # [low, following) is free
            offset = low if alignment == 1 else (low + alignment - 1) // alignment * alignment
            if following == INFINITY:
                return offset if best < 0 else best
            if offset + size <= following and following - low < best_length:
                best, best_length = offset, following - low
                if not fit.tightest or best_length == size:
                    return best
            low = following


@entry
def advance(address: int) -> int:
    fit = _fit_at(address)
    count, fit.work = fit.count, 0
    order, offset = words_at(fit.order, count), words_at(fit.offset, count)
    while fit.position < count and fit.work < SLICE and fit.top <= fit.give_up_at:
        i = fit.position
        first, end = words_at(fit.first, count)[i], words_at(fit.end, count)[i]
        size, low = words_at(fit.size, count)[i], words_at(fit.pin, count)[i]
        if low < 0:
            fit.cursor_count = 0
            _visit(fit, first, end, 0, 0)
            low = _find_hole(fit, size, words_at(fit.alignment, count)[i])
        if not _visit(fit, first, end, low, low + size):
            words_at(fit.pin, count)[i] = low  # so that the next try goes to the same place
            return NEEDS_ROOM
        offset[order[i]], fit.top = low, max(fit.top, low + size)
        fit.position += 1
    return DONE if fit.position == count or fit.top > fit.give_up_at else PAUSED


def place_in_order(
    problem: Problem, order: Ints, tightest: bool, give_up_at: int
) -> Iterator[Ints | None]:
    """Yield None after each slice of work, and then the offsets unless they pass `give_up_at`."""
    order = order[np.argsort(problem.pin[order] < 0, kind="stable")]
    height = int((problem.end - problem.first).max()).bit_length() - 1
    leaves = 1 << problem.sections.bit_length()
    columns = {
        name: getattr(problem, name)[order] for name in ("first", "end", "size", "alignment", "pin")
    }
    fit = Record(_FIT, count=problem.count, order=order, offset=zeros(problem.count), **columns)
    fit.set(tightest=tightest, give_up_at=give_up_at, leaves=leaves, height=height)
    fit.set(lists=zeros(8 * leaves), cursors=zeros(8 * (height + 2)))
    fit.set(pool=np.empty(8 * problem.count, np.int64), pool_room=8 * problem.count)
    while (status := advance.call(fit.address)) != DONE:
        if status == NEEDS_ROOM:
            fit.set(pool_room=fit.double("pool"))
        yield None
    if fit["top"] <= give_up_at:
        yield fit["offset"]
