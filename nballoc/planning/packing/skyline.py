"""Greedy placement from the bottom up: always the buffer that can rest lowest, best rank first.

The skyline is a list of level stretches. The lowest stretch gets the best buffer that lies
wholly within it; if there is none, it rises to its lower neighbour. It knows nothing of pins.

A buffer is a point (first, end), and those within a stretch are a quadrant. A tree over the points
in Z-order finds the best of a quadrant, and visits few nodes however long the lifetimes are.
"""

from collections.abc import Iterator
from typing import Annotated

import numpy as np

from nballoc.compiler.decorators import entry, kernel
from nballoc.planning.arrays import Ints, Rows, ranks, stable_order, zeros
from nballoc.planning.packing.base import DONE, INFINITY, PAUSED, SLICE, Packing, Step, align
from nballoc.planning.packing.problem import Problem

_NONE = 2**31 - 1
# Of the unplaced buffers beneath a node: the latest first section, the least end, the best rank.
_NODE = np.dtype([(name, "i4") for name in ("first", "end", "rank", "buffer")], align=True)


class Skyline(Packing):
    unplaced_count: int
    leaves: int
    tree: Annotated[Rows, _NODE]
    nodes: Ints  # a stack of those still to visit
    level: Ints  # by a stretch's start
    stretch_end: Ints  # by its start
    stretch_start: Ints  # by its end
    at: int  # the start of the current stretch

    def __init__(self, problem: Problem, order: Ints) -> None:
        super().__init__(problem)
        sections, self.unplaced_count = problem.sections, problem.count
        self.leaves, self.nodes = 1 << problem.count.bit_length(), zeros(256)
        self.tree = _tree(problem, ranks(order), self.leaves)
        self.level, self.stretch_end, self.stretch_start = np.zeros((3, sections + 1), np.int64)
        self.level[sections], self.stretch_end[0] = INFINITY, sections


def _spread(bits: Ints) -> Ints:
    """Move bit k to bit 2k."""
    for shift in (16, 8, 4, 2, 1):
        bits = (bits | (bits << shift)) & (2**64 // (2**shift + 1))
    return bits


def _tree(problem: Problem, rank: Ints, leaves: int) -> Rows:
    order = stable_order((_spread(problem.first) << 1) | _spread(problem.end - 1))
    tree = np.empty(2 * leaves, _NODE)
    tree["buffer"][leaves : leaves + len(order)] = order
    for name, values, none, best in (
        ("first", problem.first, -1, np.maximum),
        ("end", problem.end, _NONE, np.minimum),
        ("rank", rank, _NONE, np.minimum),
    ):
        row = np.full(leaves, none, np.int32)
        row[: len(order)] = values[order]
        while width := len(row):
            tree[name][width : 2 * width] = row
            row = best(row[:-1:2], row[1::2])
    return tree


@kernel
def _best_within(sky: Skyline, first: int, end: int) -> int:
    """The leaf of the best unplaced buffer in `[first, end)`, or 0."""
    tree, nodes, leaves = sky.tree, sky.nodes, sky.leaves
    best, best_rank, nodes[0], waiting, visited = 0, _NONE, 1, 1, 0
    while waiting:
        waiting -= 1
        node = nodes[waiting]
        while (tree[node].first >= first) & (tree[node].end <= end) & (tree[node].rank < best_rank):
            visited += 1
            if node >= leaves:
                best, best_rank = node, tree[node].rank
            else:
                node = 2 * node + (tree[2 * node + 1].rank < tree[2 * node].rank)
                nodes[waiting] = node ^ 1
                waiting += 1
    sky.work += 8 * visited
    return best


@kernel
def _remove_from_tree(sky: Skyline, node: int) -> None:
    tree = sky.tree
    first, end, rank = -1, _NONE, _NONE
    while node >= 1:
        own, other = tree[node], tree[node ^ 1]
        if own.first == first and own.end == end and own.rank == rank:
            break
        own.first, own.end, own.rank = first, end, rank
        first, end, rank = max(first, other.first), min(end, other.end), min(rank, other.rank)
        node >>= 1


@kernel
def _set_stretch(sky: Skyline, first: int, end: int, level: int) -> None:
    if first < end:
        sky.level[first], sky.stretch_end[first], sky.stretch_start[end] = level, end, first


@kernel
def _fill(sky: Skyline, first: int, end: int, level: int) -> bool:
    """Place the best buffer that lies within a stretch, if there is one."""
    leaf = _best_within(sky, first, end)
    if leaf == 0:
        return False
    buffer = sky.tree[leaf].buffer
    low, high = sky.first[buffer], sky.end[buffer]
    offset = sky.offset[buffer] = align(level, sky.alignment[buffer])
    _set_stretch(sky, first, low, level)
    _set_stretch(sky, low, high, offset + sky.size[buffer])
    _set_stretch(sky, high, end, level)
    _remove_from_tree(sky, leaf)
    sky.unplaced_count -= 1
    return True


@entry
def advance(sky: Skyline) -> int:
    """Valleys do not affect each other, so this fills the leftmost one rather than the lowest."""
    level, starts, ends = sky.level, sky.stretch_start, sky.stretch_end
    sky.work = 0
    while sky.unplaced_count and sky.work < SLICE:
        sky.work += 20
        first = sky.at
        end, here = ends[first], level[first]
        before = level[starts[first]] if first else INFINITY
        if before == here or level[end] == here:
            sky.at = starts[first] if before == here else first
            _set_stretch(sky, sky.at, ends[ends[sky.at]], here)
        elif before < here or level[end] < here:
            sky.at = starts[first] if before < here else end
        elif not _fill(sky, first, end, here):
            level[first] = min(before, level[end])
    return PAUSED if sky.unplaced_count else DONE


def fill_upwards(problem: Problem, order: Ints) -> Iterator[Step]:
    """The last step has the offsets."""
    sky = Skyline(problem, order)
    while advance.call(sky.address) != DONE:
        yield Step(sky.work)
    yield Step(sky.work, sky.offset)
