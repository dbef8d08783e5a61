"""Greedy placement from the bottom up: always the buffer that can rest lowest, best rank first.

The skyline is a list of level stretches. The lowest stretch gets the best buffer that lies
wholly within it; if there is none, it rises to its lower neighbour. It knows nothing of pins.
"""

from collections.abc import Iterator

import numpy as np

from nballoc.compiler.decorators import entry, kernel
from nballoc.planning.arrays import Ints, ranks, zeros
from nballoc.planning.packing.base import DONE, INFINITY, PAUSED, SLICE, Packing, align
from nballoc.planning.packing.problem import Problem


class Skyline(Packing):
    order: Ints
    unplaced_count: int
    starting: Ints  # for each section, the first buffer that starts there or later
    leaves: int
    least_end: Ints  # this and the next are segment trees over the unplaced buffers
    best_rank: Ints
    nodes: Ints  # a stack of those still to visit
    level: Ints  # by a stretch's start
    stretch_end: Ints  # by its start
    stretch_start: Ints  # by its end
    at: int  # the start of the current stretch

    def __init__(self, problem: Problem, order: Ints) -> None:
        super().__init__(problem)
        sections = problem.sections
        self.order, self.unplaced_count = order, problem.count
        self.starting = np.searchsorted(problem.first, np.arange(sections + 1))
        self.leaves, self.nodes = 1 << problem.count.bit_length(), zeros(256)
        self.least_end = _minimum_tree(problem.end, self.leaves)
        self.best_rank = _minimum_tree(ranks(order), self.leaves)
        self.level, self.stretch_end, self.stretch_start = np.zeros((3, sections + 1), np.int64)
        self.level[sections], self.stretch_end[0] = INFINITY, sections


def _minimum_tree(values: Ints, leaves: int) -> Ints:
    tree = np.full(2 * leaves, INFINITY)
    tree[leaves : leaves + len(values)] = values
    while leaves := leaves // 2:
        children = tree[2 * leaves : 4 * leaves]
        tree[leaves : 2 * leaves] = np.minimum(children[::2], children[1::2])
    return tree


@kernel
def _best_within(sky: Skyline, first: int, end: int) -> int:
    """The best rank among the unplaced buffers in `[first, end)`, or INFINITY."""
    least_end, best_rank, nodes = sky.least_end, sky.best_rank, sky.nodes
    left, right, waiting = sky.starting[first] + sky.leaves, sky.starting[end] + sky.leaves, 0
    while left < right:
        nodes[waiting] = right - 1
        waiting += right & 1
        nodes[waiting] = left
        waiting += left & 1
        left, right = (left + 1) >> 1, right >> 1
    best = INFINITY
    while waiting:
        waiting -= 1
        node = nodes[waiting]
        while least_end[node] <= end and best_rank[node] < best:
            sky.work += 4
            if node >= sky.leaves:
                best = best_rank[node]
            else:
                node = 2 * node + (best_rank[2 * node + 1] < best_rank[2 * node])
                nodes[waiting] = node ^ 1
                waiting += 1
    return best


@kernel
def _remove_from_trees(sky: Skyline, buffer: int) -> None:
    least_end, best_rank = sky.least_end, sky.best_rank
    node, end, rank = buffer + sky.leaves, INFINITY, INFINITY
    while node >= 1 and (least_end[node] != end or best_rank[node] != rank):
        least_end[node], best_rank[node] = end, rank
        end, rank = min(end, least_end[node ^ 1]), min(rank, best_rank[node ^ 1])
        node >>= 1


@kernel
def _set_stretch(sky: Skyline, first: int, end: int, level: int) -> None:
    if first < end:
        sky.level[first], sky.stretch_end[first], sky.stretch_start[end] = level, end, first


@kernel
def _fill(sky: Skyline, first: int, end: int, level: int) -> bool:
    """Place the best buffer that lies within a stretch, if there is one."""
    rank = _best_within(sky, first, end)
    if rank == INFINITY:
        return False
    buffer = sky.order[rank]
    low, high = sky.first[buffer], sky.end[buffer]
    offset = sky.offset[buffer] = align(level, sky.alignment[buffer])
    _set_stretch(sky, first, low, level)
    _set_stretch(sky, low, high, offset + sky.size[buffer])
    _set_stretch(sky, high, end, level)
    _remove_from_trees(sky, buffer)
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


def fill_upwards(problem: Problem, order: Ints) -> Iterator[Ints | None]:
    """Yield None after each slice of work, and then the offsets."""
    sky = Skyline(problem, order)
    while advance.call(sky.address) != DONE:
        yield None
    yield sky.offset
