"""The exact search for one capacity, after Moffitt's MiniMalloc (ASPLOS 2023)."""

from collections.abc import Iterator
from typing import NamedTuple

from nballoc.planning.arrays import Ints, doubled, zeros
from nballoc.planning.packing import branching
from nballoc.planning.packing.base import DONE, NEEDS_ROOM, PAUSED, Step
from nballoc.planning.packing.problem import Problem
from nballoc.planning.packing.state import State

# Past this many changes the trail is dropped, which makes the choices so far final.
_LONGEST_TRAIL = 1 << 23


class Outcome(NamedTuple):
    """The furthest point of an attempt."""

    progress: int
    offsets: Ints  # ~rest where a buffer was not placed
    overflows: Ints  # by section
    capacity: int  # in units


class Search:
    """Attempts at one capacity build on each other: what was settled without a choice stays."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._state = problem, State(problem)
        self.capacity = -1
        self.is_refuted = False  # no plan fits the capacity
        self._is_complete = False  # no choice has been made final without reason

    def outcome(self) -> Outcome:
        state = self._state
        return Outcome(state.most_progress, state.furthest.copy(), state.overflows, state.capacity)

    def _start_over(self, capacity: int) -> Iterator[Step]:
        problem, state = self._problem, self._state
        state.ceiling = (capacity - problem.nbytes) // problem.unit
        tops = state.ceiling + problem.size
        state.capacity, state.capacity_bytes = int(tops.max()), capacity
        is_plain = len(state.pins) == 0 and problem.alignment.max() == 1
        state.interchangeable = bool(is_plain and tops.min() == tops.max())
        state.rest, state.banned = zeros(problem.count), zeros(problem.count)
        state.unplaced, state.low, state.high = problem.load.copy(), 0, problem.count
        state.part_count = state.depth = state.path_length = state.progress = settled = 0
        while (settled := branching.settle.call(state.address, settled)) < problem.count:
            yield Step(state.work)
        self.capacity, self.is_refuted, self._is_complete = capacity, False, True

    def attempt(self, capacity: int, rank: Ints, by_section: bool, failures: int) -> Iterator[Step]:
        """The last step has the offsets, if this attempt finds any."""
        state = self._state
        if capacity != self.capacity or not self._is_complete:
            yield from self._start_over(capacity)
        state.rank, state.by_section, state.failures_left = rank, by_section, failures
        state.most_progress, state.overflows = -1, zeros(self._problem.sections)
        while (status := branching.advance.call(state.address)) in (PAUSED, NEEDS_ROOM):
            if status == NEEDS_ROOM and len(state.trail) < _LONGEST_TRAIL:
                state.trail = doubled(state.trail)
            elif status == NEEDS_ROOM:
                self._is_complete = False
                state.parts["depth"] = state.depth = 0
            yield Step(state.work)
        self.is_refuted = status == branching.EXHAUSTED and self._is_complete
        yield Step(state.work, state.offset.copy() if status == DONE else None)
