"""The exact search for one capacity, after Moffitt's MiniMalloc (ASPLOS 2023)."""

from collections.abc import Iterator

import numpy as np

from nballoc.planning.arrays import Ints
from nballoc.planning.packing import branching
from nballoc.planning.packing.problem import Problem
from nballoc.planning.packing.records import DONE, NEEDS_ROOM, PAUSED, Record, zeros
from nballoc.planning.packing.state import CHOICE_WORDS, PART_WORDS, SEARCH

# Past this many words the trail is dropped, which makes the choices so far final.
_LONGEST_TRAIL = 1 << 24


class Search:
    """Attempts at one capacity build on each other: what was settled without a choice stays."""

    def __init__(self, problem: Problem) -> None:
        self._problem, count = problem, problem.count
        self.capacity = -1
        self.is_refuted = False  # no plan fits the capacity
        self._is_complete = False  # no choice has been made final without reason
        pins = np.flatnonzero(problem.pin >= 0)
        height = int((problem.end - problem.first).max()).bit_length() - 1
        columns = {
            name: getattr(problem, name) for name in ("first", "end", "size", "alignment", "pin")
        }
        self._state = state = Record(
            SEARCH, count=count, sections=problem.sections, height=height, **columns
        )
        state.set(
            twin=_twins(problem), pins=pins[np.argsort(problem.pin[pins])], pin_count=len(pins)
        )
        state.set(parts=zeros(PART_WORDS * (count + 1)), choices=zeros(CHOICE_WORDS * count))
        state.set(offset=zeros(count), open=zeros(count + 1), tally=zeros(count + 1))
        state.set(floors=zeros((height + 1) * problem.sections + 1), blame=zeros(problem.sections))
        state.set(trail=zeros(8 * count), trail_room=8 * count)

    @property
    def blame(self) -> Ints:
        return self._state["blame"]

    def _start_over(self, capacity: int) -> Iterator[None]:
        problem, state = self._problem, self._state
        ceiling = (capacity - problem.nbytes) // problem.unit
        tops = ceiling + problem.size
        is_plain = state["pin_count"] == 0 and problem.alignment.max() == 1
        state.set(
            capacity=int(tops.max()),
            ceiling=ceiling,
            interchangeable=is_plain and tops.min() == tops.max(),
        )
        state.set(
            rest=zeros(problem.count), banned=zeros(problem.count), unplaced=problem.load.copy()
        )
        state.set(low=0, high=problem.count, part_count=0, depth=0)
        settled = 0
        while (settled := branching.settle.call(state.address, settled)) < problem.count:
            yield
        self.capacity, self.is_refuted, self._is_complete = capacity, False, True

    def attempt(
        self, capacity: int, rank: Ints, by_section: bool, failures: int
    ) -> Iterator[Ints | None]:
        """Yield None after each slice of work, and then offsets if this attempt finds any."""
        state = self._state
        if capacity != self.capacity or not self._is_complete:
            yield from self._start_over(capacity)
        state.set(rank=rank, by_section=by_section, failures_left=failures)
        while (status := branching.advance.call(state.address)) in (PAUSED, NEEDS_ROOM):
            if status == NEEDS_ROOM and state["trail_room"] < _LONGEST_TRAIL:
                state.set(trail_room=state.double("trail"))
            elif status == NEEDS_ROOM:
                self._make_choices_final()
            yield None
        self.is_refuted = status == branching.EXHAUSTED and self._is_complete
        yield state["offset"].copy() if status == DONE else None

    def _make_choices_final(self) -> None:
        self._is_complete = False
        self._state["parts"][2::PART_WORDS] = 0
        self._state.set(depth=0)


def _twins(problem: Problem) -> Ints:
    alike = np.stack([problem.first, problem.end, problem.nbytes, problem.alignment, problem.pin])
    is_new = np.concatenate([[True], (alike[:, 1:] != alike[:, :-1]).any(axis=0)])
    return np.maximum.accumulate(np.where(is_new, np.arange(problem.count), 0))
