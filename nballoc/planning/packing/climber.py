"""Choose the ranks for each attempt of the search.

The search is short and greedy, so it stands or falls by its ranks, and different stretches of
time need different ones. A climber keeps the ranks that got furthest, and changes them only
around a section where that attempt overflowed. When it stalls, it starts afresh, and now and then
with twice the patience; so in the end some attempt is long enough to be a proof.
"""

from collections.abc import Iterator

import numpy as np

from nballoc.planning.arrays import Ints, ranks
from nballoc.planning.packing.base import Step
from nballoc.planning.packing.problem import Problem
from nballoc.planning.packing.search import Outcome, Search

_BOUND = 2.0**61
_NOISE = 0.4
_STALL = 120  # attempts without progress
_FAILURES_PER_BUFFER = 0.2


def base_ranks(problem: Problem) -> Iterator[Ints]:
    duration, span, bulk = problem.duration, problem.span, problem.area
    orders = [
        (span, problem.size),
        (span * problem.size.astype(np.float64),),
        (bulk, duration),
        (problem.fullest_crossed(), duration, bulk),
        (duration, bulk),
    ]
    for keys in orders:
        yield ranks(problem.by_descending(*keys))


class Climber:
    """One that `opens` first tries each base order as it is, under both rules of choice."""

    def __init__(
        self, problem: Problem, bases: list[Ints], random: np.random.Generator, opens: bool
    ) -> None:
        self._problem, self._bases, self._random = problem, bases, random
        self.search = Search(problem)
        self._climbs = 0
        self._rank = bases[0]
        self._best: Outcome | None = None
        self._openings = [(base, rule) for rule in (False, True) for base in bases[::-1] if opens]
        self._stalled_for = _STALL

    @property
    def is_stalled(self) -> bool:
        return self._stalled_for >= _STALL

    def attempt(self, capacity: int) -> Iterator[Step]:
        """The last step has the offsets, if this attempt finds any."""
        count = min(self._problem.count, 500)
        if self._openings:
            yield from self.search.attempt(capacity, *self._openings.pop(), count)
            return
        if self.is_stalled:
            self._rank, self._best, self._stalled_for = self._fresh_ranks(), None, 0
            self._climbs += 1
        if capacity != self.search.capacity:
            self._best = None
        rank = self._rank if self._best is None else self._mutate(self._best)
        patience = self._climbs & (-self._climbs)  # 1, 2, 1, 4, 1, 2, 1, 8, ...
        failures = int(_FAILURES_PER_BUFFER * count * patience) + 16
        for step in self.search.attempt(capacity, rank, True, failures):
            yield step
        if step.offsets is not None:
            self._rank, self._stalled_for = rank, 0
            return
        outcome = self.search.outcome()
        is_progress = self._best is None or outcome.progress > self._best.progress
        self._stalled_for = 0 if is_progress else self._stalled_for + 1
        if self._best is None or outcome.progress >= self._best.progress:
            self._best, self._rank = outcome, rank

    def _fresh_ranks(self) -> Ints:
        base = self._bases[self._random.integers(len(self._bases))]
        return ((base + 1) * 1024 * self._random.lognormal(0, _NOISE, len(base))).astype(np.int64)

    def _mutate(self, best: Outcome) -> Ints:
        problem, random, rank = self._problem, self._random, self._rank
        weights = np.cumsum(best.overflows + 1e-3)
        section = np.searchsorted(weights, random.random() * weights[-1])
        reach = int(problem.sections * 2 ** random.uniform(-6, -1))
        low, high = section - reach, section + reach
        near, chance = (problem.first <= high) & (problem.end > low), random.random(problem.count)
        stuck = problem.crosses(section) & (best.offsets < 0)
        choice = random.random()
        if choice < 0.1:
            return self._fresh_ranks()
        if choice < 0.7:  # keep what was placed, except nearby above some height
            height = random.random() * (~best.offsets[stuck]).min(initial=best.capacity)
            kept = (best.offsets >= 0) & ~(near & (best.offsets >= height))
            return np.where(kept, best.offsets - best.capacity, self._fresh_ranks())
        if choice < 0.9:  # promote some that were left over in that section
            noise = random.lognormal(0, 0.05, len(rank))
            factor = np.where(stuck & (chance < 0.5), 2 * chance, noise)
            return (rank * factor).clip(-_BOUND, _BOUND).astype(np.int64)
        within = (problem.first >= low) & (problem.end <= high)  # rank a stretch of time anew
        return np.where(within | (near & (chance < 0.1)), self._fresh_ranks(), rank)
