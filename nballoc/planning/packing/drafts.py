"""The drafts of a beam search, and the moves that extend one.

A draft is a plan that has been filled from the bottom up to a skyline, which is a list of level
runs between two walls. Each section will need its level plus its unplaced bytes, and a draft costs
the sum of `exp(need / softness)` over the sections. Placing a buffer leaves that sum as it is, and
wasting space raises it: much in a tight section, and hardly at all in a loose one.
"""

import math
from typing import Annotated

import numpy as np

from nballoc.compiler.decorators import kernel
from nballoc.compiler.language.addresses import address_of, move_bytes
from nballoc.planning.arrays import Floats, Ints, Rows, zeros
from nballoc.planning.packing.base import INFINITY, Packing, align
from nballoc.planning.packing.problem import Problem

# `need` is taken apart: `height` stands for the level, and `pressure` for the unplaced bytes.
_RUN = np.dtype(
    [("first", "i8"), ("level", "i8"), ("height", "f8"), ("pressure", "f8")], align=True
)
_DRAFT = np.dtype([("cost", "f8"), ("hash", "i8"), ("run_count", "i8")], align=True)
_CHILD = np.dtype(
    [("cost", "f8"), *((name, "i8") for name in ("hash", "parent", "given_up", "buffer"))],
    align=True,
)
_STEP = np.dtype([("parent", "i4"), ("buffer", "i4")], align=True)
_RUN_BYTES = _RUN.itemsize
_LARGEST_EXPONENT = 400.0  # of a height, so that every cost is finite
_HIGHEST = math.exp(_LARGEST_EXPONENT)


class Beam(Packing):
    """Two generations of `width` drafts take turns, and the two drafts after them are scratch."""

    # The problem. A set of buffers is a row of `words` words.
    sections: int
    words: int
    starting: Ints  # by section: the first buffer that starts there or later
    starting_from: Ints  # by section: the set of those buffers
    ending_by: Ints
    key: Ints  # by buffer: its part in the hash of a draft

    # This search.
    width: int
    softness: int
    growth: Floats  # by buffer: exp(size / softness)
    reward: Floats
    round: int
    steps: Annotated[Rows, _STEP]  # by round and child

    # A row for each draft.
    drafts: Annotated[Rows, _DRAFT]
    runs: Annotated[Rows, _RUN]
    pressure: Floats  # by section: exp(unplaced bytes / softness)
    unplaced: Ints

    # This round.
    children: Annotated[Rows, _CHILD]  # the cheapest so far; the unused cost infinitely much
    dearest: Ints  # a tournament tree over the children
    child_by_hash: Ints  # may be out of date

    # Scratch.
    candidates: Ints
    sums: Floats  # the pressure of a valley up to each section

    def __init__(self, problem: Problem, width: int, random: np.random.Generator) -> None:
        super().__init__(problem)
        count, sections, drafts = problem.count, problem.sections, 2 * width + 2
        self.sections, self.words, self.width = sections, -(-count // 64), width
        self.starting = np.searchsorted(problem.first, times := np.arange(sections + 1))
        self.starting_from = _as_sets(problem.first >= times[:, None])
        self.ending_by = _as_sets(problem.end <= times[:, None])
        self.key, self.steps = random.integers(0, 2**63, count), np.zeros(count * width, _STEP)
        self.drafts, self.runs = np.zeros(drafts, _DRAFT), np.zeros(drafts * (sections + 2), _RUN)
        self.pressure, self.unplaced = np.zeros(drafts * sections), zeros(drafts * self.words)
        self.children, self.dearest = np.zeros(width, _CHILD), zeros(2 * width)
        self.child_by_hash = zeros(16 << width.bit_length())
        self.candidates, self.sums = zeros(count), np.zeros(sections + 1)

    def start(self, floor: Ints, load: Ints, reward: Floats, softness: int) -> None:
        """Begin with one draft, which has yet to place the buffers that have a reward."""
        self.softness, self.growth = softness, np.exp(self.size / softness)
        self.reward, self.round = reward, 0
        pressure = self.pressure[: self.sections] = np.exp(load / softness)
        self.unplaced[: self.words] = _as_sets(reward[None] > 0)
        firsts = np.flatnonzero(np.diff(floor, prepend=-1))
        runs = self.runs[: len(firsts) + 2]
        runs[0], runs[-1] = (0, INFINITY, 0, 0), (self.sections, INFINITY, 0, 0)
        inner = runs[1:-1]
        inner["first"], inner["level"] = firsts, floor[firsts]
        inner["height"] = np.exp(np.minimum(floor[firsts] / softness, _LARGEST_EXPONENT))
        inner["pressure"] = np.add.reduceat(pressure, firsts)
        self.drafts["cost"] = np.inf
        self.drafts[0] = 0, 0, len(firsts)


def _as_sets(members: Rows) -> Ints:
    """Each row of booleans as words of bits."""
    padded = np.zeros((len(members), -(-members.shape[1] // 64) * 64), bool)
    padded[:, : members.shape[1]] = members
    return np.packbits(padded, bitorder="little").view("<i8")


@kernel
def first_run(beam: Beam, draft: int) -> int:
    return draft * (beam.sections + 2) + 1


@kernel
def lowest_run(beam: Beam, draft: int) -> int:
    runs, best = beam.runs, first_run(beam, draft)
    for at in range(best + 1, best + beam.drafts[draft].run_count):
        best = at if runs[at].level < runs[best].level else best
    return best


@kernel
def copy_skyline(beam: Beam, target: int, source: int) -> None:
    runs, new, old = beam.runs, beam.drafts[target], beam.drafts[source]
    new.cost, new.hash, new.run_count = old.cost, old.hash, old.run_count
    to, start = runs[first_run(beam, target) - 1], runs[first_run(beam, source) - 1]
    move_bytes(address_of(to), address_of(start), (old.run_count + 2) * _RUN_BYTES)
    beam.work += 10 + old.run_count


@kernel
def within(beam: Beam, owner: int, at: int, word: int) -> int:
    """One word of the set of the owner's unplaced buffers that lie within a run."""
    first, end, words = beam.runs[at].first, beam.runs[at + 1].first, beam.words
    fitting = beam.starting_from[first * words + word] & beam.ending_by[end * words + word]
    return fitting & beam.unplaced[owner * words + word]


@kernel
def _can_be_filled(beam: Beam, owner: int, at: int) -> bool:
    low, high = beam.starting[beam.runs[at].first], beam.starting[beam.runs[at + 1].first]
    found = 0
    for word in range(low >> 6, (high + 63) >> 6):
        found |= within(beam, owner, at, word)
    beam.work += (high - low) >> 6
    return found != 0


@kernel
def _shift(beam: Beam, draft: int, at: int, by: int) -> None:
    """Move the runs from this one on, to make room or to close it."""
    runs, header = beam.runs, beam.drafts[draft]
    count = first_run(beam, draft) + header.run_count + 1 - at
    move_bytes(address_of(runs[at + by]), address_of(runs[at]), count * _RUN_BYTES)
    header.run_count += by


@kernel
def give_up(beam: Beam, draft: int, at: int) -> bool:
    """Waste a valley up to its lower neighbour, if it has any."""
    runs = beam.runs
    run, wall = runs[at], runs[at - 1 if runs[at - 1].level < runs[at + 1].level else at + 1]
    if wall.level == INFINITY:
        return False
    beam.drafts[draft].cost += run.pressure * (wall.height - run.height)
    run.level, run.height = wall.level, wall.height
    return True


@kernel
def settle(beam: Beam, draft: int, owner: int, low: int, high: int) -> None:
    """Among the runs from `low` to `high`, join equals, and give up valleys that hold nothing.

    The unplaced buffers are those of the draft `owner`.
    """
    runs, first = beam.runs, first_run(beam, draft)
    at = min(high, first + beam.drafts[draft].run_count - 1)
    low = max(low, first)
    while at >= low:
        beam.work += 12
        before, level, after = runs[at - 1].level, runs[at].level, runs[at + 1].level
        if level == before or level == after:  # noqa: SIM109
            at -= level == before
            low = min(low, at)
            runs[at].pressure += runs[at + 1].pressure
            _shift(beam, draft, at + 2, -1)
        else:
            is_useless = level < min(before, after) and not _can_be_filled(beam, owner, at)
            if not (is_useless and give_up(beam, draft, at)):
                at -= 1


@kernel
def sum_pressure(beam: Beam, owner: int, at: int) -> None:
    """Prepare for `place` in a run."""
    sums, pressure, row = beam.sums, beam.pressure, owner * beam.sections
    first, end = beam.runs[at].first, beam.runs[at + 1].first
    total = sums[first] = 0.0
    for section in range(first, end):
        total += pressure[row + section]
        sums[section + 1] = total
    beam.work += end - first


@kernel
def toggle(beam: Beam, owner: int, buffer: int) -> None:
    beam.unplaced[owner * beam.words + (buffer >> 6)] ^= 1 << (buffer & 63)


@kernel
def place(beam: Beam, draft: int, owner: int, at: int, buffer: int) -> None:
    """Put a buffer that is no longer among the owner's unplaced ones on a run.

    [        run        ] -> [left][ buffer ][right]
    """
    runs, sums, growth = beam.runs, beam.sums, beam.growth[buffer]
    first, end, stop = beam.first[buffer], beam.end[buffer], runs[at + 1].first
    has_left, has_right = int(runs[at].first < first), int(end < stop)
    level, height = runs[at].level, runs[at].height
    _shift(beam, draft, at + 1, has_left + has_right)
    runs[at].pressure = sums[first]
    right = runs[at + has_left + has_right]
    right.first, right.level, right.height = end, level, height
    right.pressure = sums[stop] - sums[end]
    offset, pressure = align(level, beam.alignment[buffer]), sums[end] - sums[first]
    if offset != level:
        padded = math.exp(min(offset / beam.softness, _LARGEST_EXPONENT))
        beam.drafts[draft].cost += pressure * (padded - height)
        height = padded
    own = runs[at + has_left]
    own.first, own.level = first, offset + beam.size[buffer]
    own.height, own.pressure = min(height * growth, _HIGHEST), pressure / growth
    settle(beam, draft, owner, at + has_left - 1, at + has_left + 1)


@kernel
def inherit(beam: Beam, draft: int, parent: int, buffer: int) -> None:
    """Give a draft the unplaced buffers of its parent, less one."""
    unplaced, pressure, words, sections = beam.unplaced, beam.pressure, beam.words, beam.sections
    for word in range(words):
        unplaced[draft * words + word] = unplaced[parent * words + word]
    toggle(beam, draft, buffer)
    row, old, shrink = draft * sections, parent * sections, 1 / beam.growth[buffer]
    for section in range(sections):
        pressure[row + section] = pressure[old + section]
    for at in range(row + beam.first[buffer], row + beam.end[buffer]):
        pressure[at] *= shrink
    beam.work += 40 + (sections >> 1)
