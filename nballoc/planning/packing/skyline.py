"""Greedy placement from the bottom up: always the buffer that can rest lowest, best rank first.

The skyline is a list of level stretches. The lowest stretch takes the best buffer that lies
wholly within it; if there is none, it rises to its lower neighbour. It knows nothing of pins.
"""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np

from nballoc.compiler.addresses import record_at, words_at
from nballoc.compiler.decorators import entry, kernel
from nballoc.planning.arrays import Ints
from nballoc.planning.packing.orders import ranks
from nballoc.planning.packing.problem import Problem
from nballoc.planning.packing.records import (
    DONE,
    INFINITY,
    PAUSED,
    SLICE,
    Record,
    record_type,
    zeros,
)

_SKYLINE = record_type(
    *("count", "sections", "first", "end", "size", "alignment", "order", "offset", "left", "work"),
    "starting",  # for each section, the first buffer that starts there or later
    *("leaves", "least_end", "best_rank"),  # a tree over the unplaced buffers
    *("level", "stretch_end", "stretch_start"),  # by a stretch's start, start, and end
    "at",  # the start of the stretch in hand
    "nodes",  # scratch
)
Skyline = Annotated[Any, _SKYLINE]
_skyline_at = record_at(_SKYLINE)


@kernel
def _best_within(sky: Skyline, first: int, end: int) -> int:
    """The best rank among the unplaced buffers in `[first, end)`, or INFINITY."""
    least_end, best_rank = (
        words_at(sky.least_end, 2 * sky.leaves),
        words_at(sky.best_rank, 2 * sky.leaves),
    )
    starting, nodes = words_at(sky.starting, sky.sections + 1), words_at(sky.nodes, 256)
    left, right, waiting = starting[first] + sky.leaves, starting[end] + sky.leaves, 0
    while left < right:
        nodes[waiting] = right - 1
        waiting += right & 1
        nodes[waiting] = left
        waiting += left & 1
        left, right = left + 1 >> 1, right >> 1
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
def _strike_out(sky: Skyline, buffer: int) -> None:
    least_end, best_rank = (
        words_at(sky.least_end, 2 * sky.leaves),
        words_at(sky.best_rank, 2 * sky.leaves),
    )
    node, end, rank = buffer + sky.leaves, INFINITY, INFINITY
    while node >= 1 and (least_end[node] != end or best_rank[node] != rank):
        least_end[node], best_rank[node] = end, rank
        end, rank = min(end, least_end[node ^ 1]), min(rank, best_rank[node ^ 1])
        node >>= 1


@kernel
def _set_stretch(sky: Skyline, first: int, end: int, level: int) -> None:
    if first < end:
        words_at(sky.level, sky.sections + 1)[first] = level
        words_at(sky.stretch_end, sky.sections + 1)[first] = end
        words_at(sky.stretch_start, sky.sections + 1)[end] = first


@kernel
def _fill(sky: Skyline, first: int, end: int, level: int) -> bool:
    """Place the best buffer that lies within a stretch, if there is one."""
    count, rank = sky.count, _best_within(sky, first, end)
    if rank == INFINITY:
        return False
    buffer = words_at(sky.order, count)[rank]
    low, high = words_at(sky.first, count)[buffer], words_at(sky.end, count)[buffer]
    alignment = words_at(sky.alignment, count)[buffer]
    offset = (level + alignment - 1) // alignment * alignment
    words_at(sky.offset, count)[buffer] = offset
    _set_stretch(sky, first, low, level)
    _set_stretch(sky, low, high, offset + words_at(sky.size, count)[buffer])
    _set_stretch(sky, high, end, level)
    _strike_out(sky, buffer)
    sky.left -= 1
    return True


@entry
def advance(address: int) -> int:
    """Valleys do not affect each other, so this fills the leftmost one rather than the lowest."""
    sky = _skyline_at(address)
    sections, sky.work = sky.sections, 0
    level, ends = words_at(sky.level, sections + 1), words_at(sky.stretch_end, sections + 1)
    starts = words_at(sky.stretch_start, sections + 1)
    while sky.left and sky.work < SLICE:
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
    return PAUSED if sky.left else DONE


def _minimum_tree(values: Ints, leaves: int) -> Ints:
    tree = np.full(2 * leaves, INFINITY)
    tree[leaves : leaves + len(values)] = values
    while leaves := leaves // 2:
        tree[leaves : 2 * leaves] = np.minimum(
            tree[2 * leaves : 4 * leaves : 2], tree[2 * leaves + 1 : 4 * leaves : 2]
        )
    return tree


def fill_upwards(problem: Problem, order: Ints) -> Iterator[Ints | None]:
    """Yield None after each slice of work, and then the offsets."""
    count, sections, leaves = problem.count, problem.sections, 1 << problem.count.bit_length()
    columns = {name: getattr(problem, name) for name in ("first", "end", "size", "alignment")}
    sky = Record(_SKYLINE, count=count, left=count, sections=sections, order=order, **columns)
    sky.set(offset=zeros(count), nodes=zeros(256), leaves=leaves)
    sky.set(starting=np.searchsorted(problem.first, np.arange(sections + 1)))
    sky.set(
        least_end=_minimum_tree(problem.end, leaves), best_rank=_minimum_tree(ranks(order), leaves)
    )
    sky.set(
        level=zeros(sections + 1),
        stretch_end=zeros(sections + 1),
        stretch_start=zeros(sections + 1),
    )
    sky["level"][sections], sky["stretch_end"][0] = INFINITY, sections
    while advance.call(sky.address) != DONE:
        yield None
    yield sky["offset"]
