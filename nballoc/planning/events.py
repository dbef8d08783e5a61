"""Lifetimes as a sequence of allocations and frees."""

import numpy as np

from nballoc.compiler.decorators import entry, kernel
from nballoc.compiler.language.intrinsics import highest_bit
from nballoc.planning.arrays import Ints, ints, order_by, stable_order

_DENSE = 4  # time steps for each buffer, below which a table of all times beats a sort


def event_order(lower: Ints, upper: Ints) -> Ints:
    """`row` for each allocation and `~row` for each free, in order of time.

    At one time frees come first, and each kind goes in row order. A buffer that is never live
    is freed straight after its allocation.
    """
    rows = np.arange(len(lower))
    rank = np.concatenate([2 * rows + 1, np.where(lower == upper, 2 * rows + 2, 0)])
    order = order_by(np.concatenate([lower, upper]), rank)
    return ints(np.concatenate([rows, ~rows])[order])


def live_bytes(lower: Ints, upper: Ints, size: Ints) -> tuple[Ints, Ints]:
    """The first time, the last, and each at which the live bytes change; and those bytes."""
    if len(size) == 0:
        return ints([]), ints([])
    start, end = int(lower.min()), int(upper.max())
    if end - start < _DENSE * len(size):
        times = np.arange(end - start + 1) + start
        change = np.zeros_like(times)
        np.add.at(change, lower - start, size)
        np.subtract.at(change, upper - start, size)
        live = np.cumsum(change)
    else:
        times = np.concatenate([lower, upper])
        order = stable_order(times)
        times, live = times[order], np.cumsum(np.concatenate([size, -size])[order])
        is_last = np.append(times[:-1] != times[1:], True)
        times, live = times[is_last], live[is_last]
    is_step = np.append(True, live[1:] != live[:-1])
    is_step[-1] = True
    return times[is_step], live[is_step]


def most_live(lower: Ints, upper: Ints, size: Ints) -> int:
    """The most bytes that are live at once."""
    return int(live_bytes(lower, upper, size)[1].max(initial=0))


@kernel
def _count_below(tree: Ints, position: int) -> int:
    total = 0
    while position > 0:
        total += tree[position - 1]
        position &= position - 1
    return total


@kernel
def _nth_member(tree: Ints, n: int) -> int:
    position, stride = 0, 1 << highest_bit(len(tree))
    while stride:
        if position + stride <= len(tree) and tree[position + stride - 1] <= n:
            position += stride
            n -= tree[position - 1]
        stride >>= 1
    return position


@entry
def _first_overlap(events: Ints, start: Ints, end: Ints, tree: Ints) -> int:
    """Rows are sorted by `start`; `tree` counts the live ones, as a Fenwick tree.

    Live rows are disjoint, so a new one can only overlap its neighbours among them. Returns
    `row * rows + other`, or -1.
    """
    live = 0
    for step in range(len(events)):
        event = events[step]
        row, change = (event, 1) if event >= 0 else (~event, -1)
        if event >= 0:
            before = _count_below(tree, row)
            for n in range(max(before - 1, 0), min(before + 1, live)):
                other = _nth_member(tree, n)
                if start[row] < end[other] and start[other] < end[row]:
                    return row * len(tree) + other
        live += change
        while row < len(tree):
            tree[row] += change
            row |= row + 1
    return -1


def find_overlap(lower: Ints, upper: Ints, size: Ints, offset: Ints) -> tuple[int, int] | None:
    """Two rows that share bytes while both are live, if any do. O(n log n).

    A negative offset leaves its row out.
    """
    rows = np.flatnonzero((offset >= 0) & (size > 0) & (lower < upper))
    if len(rows) < 2:
        return None
    rows = rows[stable_order(offset[rows])]
    events, start = event_order(lower[rows], upper[rows]), offset[rows]
    found = _first_overlap.call(events, start, start + size[rows], np.zeros_like(start))
    if found < 0:
        return None
    first, second = sorted(int(rows[each]) for each in divmod(found, len(rows)))
    return first, second
