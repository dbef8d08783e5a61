"""Lifetimes as a sequence of allocations and frees."""

import numpy as np

from nballoc.kernels.compiler import entry, kernel
from nballoc.kernels.intrinsics import highest_bit
from nballoc.planning.arrays import Ints, ints


def event_order(lower: Ints, upper: Ints) -> Ints:
    """`row` for each allocation and `~row` for each free, in order of time.

    At one time frees come first, and each kind goes in row order. A buffer that is never live
    is freed straight after its allocation.
    """
    rows = np.arange(len(lower))
    rank = np.concatenate([2 * rows + 1, np.where(lower == upper, 2 * rows + 2, 0)])
    order = np.lexsort((rank, np.concatenate([lower, upper])))
    return ints(np.concatenate([rows, ~rows])[order])


def live_bytes(lower: Ints, upper: Ints, size: Ints) -> tuple[Ints, Ints]:
    """Each time at which something starts or ends, and the bytes that are live from then on."""
    times, where = np.unique(np.concatenate([lower, upper]), return_inverse=True)
    change = np.zeros(len(times), np.int64)
    np.add.at(change, where, np.concatenate([size, -size]))
    return times, np.cumsum(change)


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
    rows = rows[np.argsort(offset[rows], kind="stable")]
    events, start = event_order(lower[rows], upper[rows]), offset[rows]
    found = _first_overlap.call(events, start, start + size[rows], np.zeros_like(start))
    if found < 0:
        return None
    first, second = sorted(int(rows[each]) for each in divmod(found, len(rows)))
    return first, second
