"""The state of the exact search, and the moves that change it and undo the changes.

Any plan can be dropped until each buffer rests on 0 or on another buffer. So the search fills
from the bottom: it picks a buffer whose resting offset is lowest, and either places it there or
bans it until something lifts it. Every change goes on a trail, which backtracking unwinds.
"""

from typing import Annotated

import numpy as np

from nballoc.compiler.decorators import kernel
from nballoc.planning.arrays import Ints, Rows, stable_order, zeros
from nballoc.planning.packing.base import INFINITY, Packing, align
from nballoc.planning.packing.problem import Problem

_SORTED_PARTS = 16

_CHANGE = np.dtype([("buffer", "i4"), ("banned", "i4"), ("rest", "i8")], align=True)
_NOGOOD = np.dtype([("key", "i8"), ("capacity_bytes", "i8")], align=True)
_PART = np.dtype([(name, "i8") for name in ("low", "high", "depth", "path_length")], align=True)
_CHOICE_FIELDS = ("buffer", "low", "high", "part_count", "trail_length", "path_length")
_CHOICE = np.dtype([(name, "i8") for name in _CHOICE_FIELDS], align=True)


class State(Packing):
    """A part is a run of buffers that can be solved alone. Its unplaced buffers are open."""

    # The problem.
    twin: Ints  # the first of the neighbours that are alike in every way
    pins: Ints  # the pinned buffers, by offset

    # The question.
    capacity: int
    capacity_bytes: int
    ceiling: Ints  # the highest offset that each buffer may have
    interchangeable: int  # no pins, alignments or paddings tell the buffers apart

    # This attempt.
    rank: Ints
    by_section: int
    failures_left: int
    overflows: Ints  # by section: how often it has overflowed
    most_progress: int
    furthest: Ints  # at the most progress: the offset if placed, and else ~rest

    # The current node.
    rest: Ints  # where a buffer would go now; INFINITY once it is placed
    banned: Ints
    unplaced: Ints  # bytes, by section
    progress: int  # how many buffers are placed
    low: int  # the current part is the buffers `[low, high)`
    high: int
    open: Ints
    open_count: int
    reach: int  # the end of the open buffers' last section

    # Four stacks, each with its length, and a hash table.
    parts: Annotated[Rows, _PART]  # those that wait
    part_count: int
    choices: Annotated[Rows, _CHOICE]
    depth: int
    trail: Annotated[Rows, _CHANGE]  # the values before each change
    trail_length: int
    path: Ints  # the hashes of the states that led here
    path_length: int
    nogoods: Annotated[Rows, _NOGOOD]

    # Scratch.
    candidates: Ints
    lowest: Ints  # the lowest offset that each open buffer can still get
    floors: Ints

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        count, pins = problem.count, np.flatnonzero(problem.pin >= 0)
        self.twin = _twins(problem)
        self.pins = pins[stable_order(problem.pin[pins])]
        self.furthest, self.open = zeros(count), zeros(count + 1)
        self.parts, self.choices = np.zeros(count + 1, _PART), np.zeros(count, _CHOICE)
        self.trail, self.path = np.zeros(4 * count, _CHANGE), zeros(16 * count)
        self.nogoods = np.zeros(min(1 << 20, 1024 << count.bit_length()), _NOGOOD)
        self.candidates, self.lowest = zeros(count + 1), zeros(count)
        self.floors = zeros((self.height + 1) * problem.sections)


def _twins(problem: Problem) -> Ints:
    alike = np.stack([problem.first, problem.end, problem.nbytes, problem.alignment, problem.pin])
    is_new = np.concatenate([[True], (alike[:, 1:] != alike[:, :-1]).any(axis=0)])
    return np.maximum.accumulate(np.where(is_new, np.arange(problem.count), 0))


@kernel
def resting_offset(state: State, buffer: int, floor: int) -> int:
    """The lowest aligned offset from `floor` up that is clear of the pins."""
    first, end, size, pin = state.first, state.end, state.size, state.pin
    if pin[buffer] >= 0:
        return pin[buffer]
    alignment = state.alignment[buffer]
    offset = align(floor, alignment)
    for other in state.pins:
        if pin[other] >= offset + size[buffer]:
            break
        state.work += 2
        if first[other] < end[buffer] and first[buffer] < end[other]:
            offset = max(offset, align(pin[other] + size[other], alignment))
    return offset


@kernel
def _change(state: State, buffer: int, rest: int, banned: int) -> None:
    before = state.trail[state.trail_length]
    before.buffer, before.rest, before.banned = buffer, state.rest[buffer], state.banned[buffer]
    state.trail_length += 1
    state.rest[buffer], state.banned[buffer] = rest, banned


@kernel
def _add_unplaced(state: State, buffer: int, sign: int) -> None:
    unplaced = state.unplaced
    first, end, change = state.first[buffer], state.end[buffer], sign * state.size[buffer]
    for section in range(first, end):
        unplaced[section] += change
    state.progress -= sign
    state.work += (end - first) >> 1


@kernel
def place(state: State, buffer: int) -> None:
    """Put an open buffer at its resting offset, and lift those that cross it."""
    open_, first, end, rest = state.open, state.first, state.end, state.rest
    since, until, top = first[buffer], end[buffer], rest[buffer] + state.size[buffer]
    state.offset[buffer] = rest[buffer]
    _change(state, buffer, INFINITY, 0)
    _add_unplaced(state, buffer, -1)
    for each in range(state.open_count):
        other = open_[each]
        if first[other] >= until:
            break
        if (end[other] > since) & (rest[other] < top):
            lifted = top if state.interchangeable else resting_offset(state, other, top)
            _change(state, other, lifted, 0)


@kernel
def ban(state: State, buffer: int) -> None:
    """Rule out a buffer's resting offset, for it and for its twins."""
    other = state.twin[buffer]
    while other < state.count and state.twin[other] == state.twin[buffer]:
        if state.rest[other] != INFINITY:
            _change(state, other, state.rest[other], 1)
        other += 1


@kernel
def push_choice(state: State, buffer: int) -> None:
    choice = state.choices[state.depth]
    choice.buffer, choice.low, choice.high = buffer, state.low, state.high
    choice.part_count = state.part_count
    choice.trail_length, choice.path_length = state.trail_length, state.path_length
    state.depth += 1


@kernel
def backtrack(state: State, depth: int) -> int:
    """Go back to just before a choice. Returns the buffer that was chosen."""
    trail, rest, banned = state.trail, state.rest, state.banned
    choice = state.choices[depth]
    for each in range(state.trail_length - 1, choice.trail_length - 1, -1):
        before = trail[each]
        buffer = before.buffer
        if rest[buffer] == INFINITY:
            _add_unplaced(state, buffer, 1)
        rest[buffer], banned[buffer] = before.rest, before.banned
    state.work += 2 * (state.trail_length - choice.trail_length)
    state.depth, state.low, state.high = depth, choice.low, choice.high
    state.part_count = choice.part_count
    state.trail_length, state.path_length = choice.trail_length, choice.path_length
    return choice.buffer


@kernel
def note_progress(state: State) -> None:
    if state.progress > state.most_progress:
        state.most_progress = state.progress
        furthest, offset, rest = state.furthest, state.offset, state.rest
        for buffer in range(state.count):
            furthest[buffer] = offset[buffer] if rest[buffer] == INFINITY else ~rest[buffer]
        state.work += state.count


@kernel
def gather_open(state: State) -> None:
    open_, rest = state.open, state.rest
    found = 0
    for buffer in range(state.low, state.high):
        open_[found] = buffer
        found += rest[buffer] != INFINITY
    state.open_count = found
    state.work += state.high - state.low + 6 * found + 50


@kernel
def pop_part(state: State) -> None:
    """No choice since the parts split can affect this one, so those choices are final."""
    state.part_count -= 1
    part = state.parts[state.part_count]
    state.low, state.high = part.low, part.high
    state.depth, state.path_length = part.depth, part.path_length


@kernel
def _push_part(state: State, low: int, high: int, oldest: int) -> None:
    """Keep the newest few parts sorted, so that small ones are tried, and fail, first."""
    parts, at = state.parts, state.part_count
    parts[at].depth, parts[at].path_length = state.depth, state.path_length
    stop = max(oldest, at - _SORTED_PARTS)
    while at > stop and parts[at - 1].high - parts[at - 1].low < high - low:
        parts[at].low, parts[at].high = parts[at - 1].low, parts[at - 1].high
        at -= 1
    parts[at].low, parts[at].high = low, high
    state.part_count += 1


@kernel
def split_into_parts(state: State) -> bool:
    """Where no open buffer crosses a point in time, the two sides can be solved apart."""
    open_, first, end = state.open, state.first, state.end
    low, oldest = open_[0], state.part_count
    reach = end[low]
    for each in range(1, state.open_count):
        buffer = open_[each]
        if first[buffer] >= reach:
            _push_part(state, low, open_[each - 1] + 1, oldest)
            low = buffer
        reach = max(reach, end[buffer])
    state.reach = reach
    if state.part_count == oldest:
        return False
    _push_part(state, low, open_[state.open_count - 1] + 1, oldest)
    pop_part(state)
    return True
