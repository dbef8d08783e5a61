"""Placement in order of time, as an allocator would do it: each buffer takes a hole that fits well.

It is the one method whose time is linear on any problem, so it gives the plan to fall back on.
The live buffers form a list by offset. Each owns the hole above it, and is in a bin by the size
of that hole. Bytes that a pin ever uses are never used for anything else.
"""

from collections.abc import Iterator
from typing import Annotated

import numpy as np

from nballoc.compiler.decorators import entry, kernel
from nballoc.compiler.language.intrinsics import highest_bit, lowest_bit
from nballoc.planning.arrays import Ints, Rows, stable_order, zeros
from nballoc.planning.packing.base import DONE, INFINITY, PAUSED, SLICE, Packing, Step, align
from nballoc.planning.packing.problem import Problem

_STEP_BITS = 5  # 32 bins for each doubling
_BINS = 64 << _STEP_BITS
_NONE = -1
_NODE = np.dtype(
    [("top", "i8"), ("hole", "i8"), *((name, "i4") for name in ("below", "above", "prev", "next"))],
    align=True,
)


class Sweep(Packing):
    """Its buffers are sorted in the order of placement, and so is `offset`."""

    nodes: Annotated[Rows, _NODE]  # one for each buffer, and then one for each run of pinned bytes
    heads: Ints  # the first node of each bin
    filled: Ints  # a bit for each bin that has a node
    by_end: Ints
    placed_count: int
    freed_count: int

    def __init__(self, problem: Problem, order: Ints) -> None:
        super().__init__(problem, order)
        low, high = _pinned_runs(problem)
        self.nodes = np.empty(self.count + len(low), _NODE)
        runs, numbers = self.nodes[self.count :], np.arange(self.count, len(self.nodes))
        runs["top"], runs["hole"] = high, np.append(low[1:], INFINITY) - high
        runs["above"] = np.append(numbers[1:], _NONE)
        self.heads, self.filled = np.full(_BINS, _NONE), zeros(_BINS // 64)
        self.by_end = stable_order(self.end)


def _pinned_runs(problem: Problem) -> tuple[Ints, Ints]:
    """The ranges of offsets that pins use at any time, after an empty one at 0."""
    pins = np.flatnonzero(problem.pin >= 0)
    pins = pins[stable_order(problem.pin[pins])]
    low = np.append(0, problem.pin[pins])
    high = np.maximum.accumulate(low + np.append(0, problem.size[pins]))
    is_apart = low[1:] > high[:-1]
    return low[np.append(True, is_apart)], high[np.append(is_apart, True)]


@kernel
def _bin_of(size: int) -> int:
    shift = max(highest_bit(size | 1) - _STEP_BITS, 0)
    return (shift << _STEP_BITS) + (size >> shift)


@kernel
def _enter(sweep: Sweep, number: int, hole: int) -> None:
    """Give a node its hole, and put it in the bin for that."""
    node, at = sweep.nodes[number], _bin_of(hole)
    node.hole, node.prev, node.next = hole, _NONE, sweep.heads[at]
    if node.next != _NONE:
        sweep.nodes[node.next].prev = number
    sweep.heads[at] = number
    sweep.filled[at >> 6] |= 1 << (at & 63)


@kernel
def _leave(sweep: Sweep, number: int) -> int:
    """Take a node out of its bin. Returns its hole."""
    node = sweep.nodes[number]
    at = _bin_of(node.hole)
    if node.next != _NONE:
        sweep.nodes[node.next].prev = node.prev
    if node.prev != _NONE:
        sweep.nodes[node.prev].next = node.next
    else:
        sweep.heads[at] = node.next
        sweep.filled[at >> 6] ^= (node.next == _NONE) << (at & 63)
    return node.hole


@kernel
def _find_hole(sweep: Sweep, size: int, alignment: int) -> int:
    """The first node in the buffer's own bin if that will do, or else in one that surely does."""
    own = sweep.heads[_bin_of(size)]
    if own != _NONE:
        node = sweep.nodes[own]
        if align(node.top, alignment) + size <= node.top + node.hole:
            return own
    at = _bin_of(size + alignment - 2) + 1
    word = at >> 6
    bits = sweep.filled[word] & (-1 << (at & 63))
    while bits == 0:
        word += 1
        bits = sweep.filled[word]
    return sweep.heads[(word << 6) + lowest_bit(bits)]


@kernel
def _place(sweep: Sweep, buffer: int) -> None:
    size, alignment = sweep.size[buffer], sweep.alignment[buffer]
    below = _find_hole(sweep, size, alignment)
    node, owner = sweep.nodes[buffer], sweep.nodes[below]
    offset = sweep.offset[buffer] = align(owner.top, alignment)
    node.top, node.below, node.above = offset + size, below, owner.above
    if node.above != _NONE:
        sweep.nodes[node.above].below = buffer
    owner.above = buffer
    _enter(sweep, buffer, owner.top + _leave(sweep, below) - node.top)
    _enter(sweep, below, offset - owner.top)


@kernel
def _free(sweep: Sweep, buffer: int) -> None:
    node = sweep.nodes[buffer]
    owner = sweep.nodes[node.below]
    owner.above = node.above
    if node.above != _NONE:
        sweep.nodes[node.above].below = node.below
    _leave(sweep, node.below)
    _enter(sweep, node.below, node.top + _leave(sweep, buffer) - owner.top)


@entry
def advance(sweep: Sweep) -> int:
    if sweep.placed_count == 0:
        for run in range(sweep.count, len(sweep.nodes)):
            _enter(sweep, run, sweep.nodes[run].hole)
    sweep.work = 0
    while sweep.placed_count < sweep.count and sweep.work < SLICE:
        sweep.work += 50
        oldest = sweep.by_end[sweep.freed_count]
        if sweep.end[oldest] <= sweep.first[sweep.placed_count]:
            _free(sweep, oldest)
            sweep.freed_count += 1
        else:
            _place(sweep, sweep.placed_count)
            sweep.placed_count += 1
    return PAUSED if sweep.placed_count < sweep.count else DONE


def place_in_time(problem: Problem) -> Iterator[Step]:
    """The last step has the offsets."""
    free = np.flatnonzero(problem.pin < 0)[::-1]  # of those that start together, the longest first
    order = free[stable_order(problem.first[free])]
    sweep = Sweep(problem, order)
    while advance.call(sweep.address) != DONE:
        yield Step(sweep.work)
    offsets = problem.pin.copy()
    offsets[order] = sweep.offset
    yield Step(sweep.work, offsets)
