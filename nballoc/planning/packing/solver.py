"""Run the greedy portfolio, then restart the exact search until the bounds meet."""

import itertools
from collections.abc import Iterator

import numpy as np

from nballoc.planning.arrays import Ints
from nballoc.planning.packing import branching, fit, skyline
from nballoc.planning.packing.greedy import portfolio
from nballoc.planning.packing.orders import area, by_descending, fullest_crossed, ranks
from nballoc.planning.packing.problem import Problem
from nballoc.planning.packing.records import INFINITY, zeros
from nballoc.planning.packing.search import Search

_NOISE = 0.4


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

    @staticmethod
    def compile(*, with_search: bool) -> None:
        """Do it ahead, so that it does not count against the timeout."""
        searching = (branching.advance, branching.settle) if with_search else ()
        for function in (skyline.advance, fit.advance, *searching):
            function.dispatcher()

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
        problem = self._problem
        strict, loose = Search(problem), Search(problem)
        for number, (rank, by_section, failures) in enumerate(self._attempts()):
            target = self.bound if self._capacity is None else self._capacity
            yield from self._attempt(strict, target, rank, by_section, failures)
            if self._capacity is None:
                share = (0.5, 0.75, 1.0)[number % 3]
                target = problem.peak_below(
                    self.bound + 1 + int(share * (self.peak - self.bound - 1))
                )
                yield from self._attempt(loose, max(target, self.bound), rank, by_section, failures)

    def _attempt(
        self, search: Search, capacity: int, rank: Ints, by_section: bool, failures: int
    ) -> Iterator[None]:
        yield from self._keep_best(search.attempt(capacity, rank, by_section, failures))
        if search.is_refuted:
            self.bound = max(self.bound, min(self._problem.peak_above(capacity), self.peak))
            yield

    def _attempts(self) -> Iterator[tuple[Ints, bool, int]]:
        problem = self._problem
        keys = problem.duration, area(problem), fullest_crossed(problem)
        orders = [ranks(by_descending(problem, *each)) for each in itertools.permutations(keys)]
        for number in itertools.count(1):
            rank = orders[(number // 2) % len(orders)]
            if number > 2 * len(orders):
                rank = ((rank + 1) * self._random.lognormal(0, _NOISE, len(rank)) * 1024).astype(
                    np.int64
                )
            yield rank, number % 2 == 1, problem.count * (number & -number)
