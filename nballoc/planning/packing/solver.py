"""Run the greedy portfolio, then restart the exact search until the bounds meet."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from nballoc.planning.arrays import Ints, zeros
from nballoc.planning.packing import branching, fit, skyline, sweep
from nballoc.planning.packing.base import INFINITY
from nballoc.planning.packing.climber import Climber, base_ranks
from nballoc.planning.packing.fit import place_in_order
from nballoc.planning.packing.problem import Problem
from nballoc.planning.packing.skyline import fill_upwards
from nballoc.planning.packing.sweep import place_in_time

# Climbers alternate at these points between the bound and the best peak. A tight capacity prunes
# hardest, so it is often found sooner than a loose one.
_RUNGS = (0.0, 0.45, 0.8)
_HEAD_START = 10  # attempts at the bound, before any other
_MOST_PIN_CHECKS = 10**9  # one step of the search may compare each buffer with each pin


def portfolio(problem: Problem, best_peak: Callable[[], int]) -> Iterator[Ints | None]:
    """Yield offsets from each method in turn, and None after each slice of work.

    The first is quick on any problem. A later one that passes `best_peak()` is dropped early.
    """
    yield from place_in_time(problem)
    size, duration, span = problem.nbytes, problem.duration, problem.span
    # The buffers of the fullest section go first, stacked so that they leave few holes.
    at_peak = problem.crosses(problem.load.argmax()).astype(np.int64)
    stacks = [(at_peak, at_peak * key, size) for key in (-problem.first, problem.end, duration)]
    if (problem.pin < 0).all():
        for keys in ((duration, size), (problem.area,), (span, size), (size, duration), *stacks):
            yield from fill_upwards(problem, problem.by_descending(*keys))
    plain = [(size, duration), (duration, size), (size,), (duration,), (problem.area,)]
    for tightest, orders in ((True, plain), (False, plain + stacks)):
        for keys in orders:
            order = problem.by_descending(*keys)
            yield from place_in_order(problem, order, tightest, best_peak() // problem.unit + 1)


def compile_planner(timeout: float) -> None:
    """Do it ahead, so that it does not count against the timeout."""
    searching = (branching.advance, branching.settle) if timeout > 0 else ()
    for function in (sweep.advance, skyline.advance, fit.advance, *searching):
        function.wrapper_address()


class Solver:
    """Its steps depend on the problem and the seed alone, never on the clock.

    `bound <= the least peak <= peak` holds throughout.
    """

    def __init__(self, problem: Problem, capacity: int | None, seed: int) -> None:
        self._problem, self._capacity = problem, capacity
        self._random = np.random.default_rng(seed)
        self.bound = problem.bound
        self.peak = INFINITY if problem.count else problem.bound
        self.offsets = zeros(0)

    @property
    def is_finished(self) -> bool:
        if self._capacity is None:
            return self.peak <= self.bound
        return self.peak <= self._capacity or self.bound > self._capacity

    def _keep_best(self, results: Iterator[Ints | None]) -> Iterator[None]:
        for offsets in results:
            if offsets is not None and (peak := self._problem.peak(offsets)) < self.peak:
                self.peak, self.offsets = max(peak, self._problem.bound), offsets
            yield

    def greedy_steps(self) -> Iterator[None]:
        return self._keep_best(portfolio(self._problem, lambda: self.peak))

    def search_steps(self) -> Iterator[None]:
        problem, bases, climbers = self._problem, [], []
        pins = np.count_nonzero(problem.pin >= 0)
        if pins * (problem.count - pins) > _MOST_PIN_CHECKS:
            return
        for base in base_ranks(problem):  # each step is slow on a large problem, so yield
            bases.append(base)
            yield
        shares = _RUNGS if self._capacity is None else _RUNGS[:1]
        for share in shares:
            climbers.append(Climber(problem, bases, self._random, opens=not share))
            yield
        targets = [INFINITY] * len(shares)
        for rung in itertools.chain([0] * _HEAD_START, itertools.cycle(range(len(shares)))):
            if self._capacity is not None:
                targets[rung] = self._capacity
            elif not self.bound <= targets[rung] < self.peak or climbers[rung].is_stalled:
                wish = self.bound + int(shares[rung] * (self.peak - self.bound))
                targets[rung] = max(problem.peak_below(min(wish + 1, self.peak)), self.bound)
            yield from self._attempt(climbers[rung], targets[rung])

    def _attempt(self, climber: Climber, capacity: int) -> Iterator[None]:
        yield from self._keep_best(climber.attempt(capacity))
        if climber.search.is_refuted:
            self.bound = max(self.bound, min(self._problem.peak_above(capacity), self.peak))
            yield
