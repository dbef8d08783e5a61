"""Reasons why the open buffers cannot all be placed from `level` up."""

from nballoc.compiler.decorators import kernel
from nballoc.compiler.language.intrinsics import highest_bit
from nballoc.planning.packing.base import INFINITY, SLICE
from nballoc.planning.packing.state import State


@kernel
def _lowest_support(state: State, buffer: int, level: int) -> int:
    """A banned buffer has to rest on an open one that it crosses. This is the lowest such top."""
    first, end, rest, size = state.first, state.end, state.rest, state.size
    lowest, since, until = INFINITY, first[buffer], end[buffer]
    for each in range(state.open_count):
        other = state.open[each]
        if first[other] >= until:
            break
        top = max(rest[other], level) + size[other]
        lowest = min(lowest, top if (end[other] > since) & (other != buffer) else INFINITY)
    state.work += state.open_count
    return lowest


@kernel
def _find_floors(state: State, since: int, until: int) -> None:
    """Set `floors[i]` to the lowest offset that any open buffer in section `since + i` can get.

    Row k of `floors` stands for blocks of 2**k sections. A buffer enters its lowest offset in the
    two blocks that cover its span, and each block then hands its minimum down to its two halves.
    """
    open_, first, end = state.open, state.first, state.end
    floors, lowest, width = state.floors, state.lowest, until - since
    rows = min(highest_bit(width), state.height) + 1
    for each in range(rows * width):
        floors[each] = INFINITY
    for each in range(state.open_count):
        buffer = open_[each]
        low, high = first[buffer] - since, end[buffer] - since
        row = highest_bit(high - low)
        left, right = row * width + low, row * width + high - (1 << row)
        floors[left] = min(floors[left], lowest[each])
        floors[right] = min(floors[right], lowest[each])
    for row in range(rows - 1, 0, -1):
        for half in range(2):
            blocks, halves = row * width, (row - 1) * width + (half << (row - 1))
            for each in range(width - (1 << row) + 1):
                floors[halves + each] = min(floors[halves + each], floors[blocks + each])
    state.work += rows * width


@kernel
def _overflows(state: State, since: int, until: int) -> bool:
    """Whether, in some section, the unplaced bytes do not fit above the lowest of their buffers."""
    _find_floors(state, since, until)
    floors, unplaced, overflows = state.floors, state.unplaced, state.overflows
    capacity, count = state.capacity, 0
    for section in range(since, until):
        count += floors[section - since] + unplaced[section] > capacity
    if count:
        for section in range(since, until):
            is_over = floors[section - since] + unplaced[section] > capacity
            overflows[section] += is_over * (1 + 64 // count)
    return count != 0


@kernel
def is_dead_end(state: State, level: int) -> bool:
    open_, rest, banned, lowest = state.open, state.rest, state.banned, state.lowest
    for each in range(state.open_count):
        buffer = open_[each]
        offset = rest[buffer]
        if banned[buffer]:
            if offset + state.size[buffer] <= level:
                return True  # it fits beneath all that is to come, so banning it gained nothing
            is_overdue = state.work > 4 * SLICE  # then a weaker floor must do
            offset = level if is_overdue else _lowest_support(state, buffer, level)
        lowest[each] = offset
    if _overflows(state, state.first[open_[0]], state.reach):
        return True
    too_high = False
    for each in range(state.open_count):
        too_high |= lowest[each] > state.ceiling[open_[each]]
    return too_high
