"""Run the greedy portfolio, then let the searches take turns until the bounds meet."""

import heapq
import itertools
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

import numpy as np

from nballoc.planning.arrays import Ints, zeros
from nballoc.planning.packing import beam, branching, fit, rebuilder, skyline, sweep
from nballoc.planning.packing.base import INFINITY, Step
from nballoc.planning.packing.climber import Climber, base_ranks
from nballoc.planning.packing.core import grow_cores
from nballoc.planning.packing.fit import place_in_order
from nballoc.planning.packing.problem import Problem
from nballoc.planning.packing.rebuilder import Rebuilder, can_rebuild
from nballoc.planning.packing.skyline import fill_upwards
from nballoc.planning.packing.sweep import place_in_time

# Besides the bound itself, climbers aim at these points between it and the best peak. A tight
# capacity prunes hardest, so it is often found sooner than a loose one.
_RUNGS = (0.45, 0.8)
_HEAD_START = 20_000_000  # work at the bound, which is all that most problems need
_CORE_WORK = 200_000_000  # that the search may spend on one core
_MOST_PIN_CHECKS = 10**9  # one step of the search may compare each buffer with each pin


def portfolio(problem: Problem, best_peak: Callable[[], int]) -> Iterator[Step]:
    """The steps of each greedy method in turn.

    The first is quick on any problem. A later one that passes `best_peak()` is dropped early.
    """
    yield from place_in_time(problem)
    size, duration, span = problem.nbytes, problem.duration, problem.span
    # The buffers of the fullest section go first, stacked so that they leave few holes.
    at_peak = problem.crosses(problem.load.argmax()).astype(np.int64)
    stacks = [(at_peak, at_peak * key, size) for key in (-problem.first, problem.end, duration)]
    if (problem.pin < 0).all():
        for keys in ((duration, size), (problem.area,), (span, size), *stacks):
            yield from fill_upwards(problem, problem.by_descending(*keys))
    plain = [(size, duration), (duration, size), (size,), (duration,), (problem.area,)]
    for keys in (*plain, *stacks):
        order = problem.by_descending(*keys)
        yield from place_in_order(problem, order, best_peak() // problem.unit + 1)


def compile_greedy() -> None:
    for function in (sweep.advance, skyline.advance, fit.advance):
        function.wrapper_address()


def compile_search() -> None:
    rebuilding = beam.choose_children, beam.adopt_children, rebuilder.drop
    for function in (branching.advance, branching.settle, *rebuilding):
        function.wrapper_address()


class _Method(NamedTuple):
    """The one that has used the least of its share takes the next step."""

    used: float
    number: int
    share: float
    steps: Iterator[Step]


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
        self._bases: list[Ints] = []  # the climbers share them
        self._bases_to_come = base_ranks(problem)

    @property
    def is_finished(self) -> bool:
        if self._capacity is None:
            return self.peak <= self.bound
        return self.peak <= self._capacity or self.bound > self._capacity

    def greedy_steps(self) -> Iterator[Step]:
        return map(self._keep_best, portfolio(self._problem, lambda: self.peak))

    def search_steps(self, *, tries_cores: bool = True) -> Iterator[Step]:
        overhead = 50_000 + 30 * self._problem.count  # of the Python around each step
        methods = [
            _Method(delay / share, number, share, steps)
            for number, (share, delay, steps) in enumerate(self._searches(tries_cores))
        ]
        heapq.heapify(methods)
        while methods:
            method = heapq.heappop(methods)
            if (step := next(method.steps, None)) is not None:
                work = step.work + overhead
                heapq.heappush(methods, method._replace(used=method.used + work / method.share))
                yield self._keep_best(step._replace(work=work))

    def _keep_best(self, step: Step) -> Step:
        if step.offsets is not None and (peak := self._problem.peak(step.offsets)) < self.peak:
            self.peak, self.offsets = max(peak, self._problem.bound), step.offsets
        return step

    def _searches(self, tries_cores: bool) -> Iterator[tuple[float, int, Iterator[Step]]]:
        """Each with its share of the work, and the work that it counts as having done already.

        Rebuilding finds good plans sooner than the climbers on the rungs, but only they can prove
        that a plan above the bound is optimal. That is within reach if the buffers are few.
        """
        problem, rebuilding = self._problem, 0.0
        if tries_cores:
            yield 8, 0, grow_cores(problem, self._solve_core)
        if can_rebuild(problem):
            rebuilding = min(problem.count / 25, 8)
            yield rebuilding, _HEAD_START, Rebuilder(problem, self._random).steps()
        pins = int((problem.pin >= 0).sum())
        if pins * (problem.count - pins) > _MOST_PIN_CHECKS:
            return
        if self._capacity is not None:
            yield 12, 0, self._climb(0)
            return
        yield 4, 0, self._climb(0)
        for rung in _RUNGS:
            yield 4 - 0.45 * rebuilding, _HEAD_START, self._climb(rung)

    def _solve_core(self, core: Problem, capacity: int) -> Generator[Step, None, Ints]:
        solver = Solver(core, max(capacity, core.bound), int(self._random.integers(2**63)))
        work = 0
        for step in itertools.chain(solver.greedy_steps(), solver.search_steps(tries_cores=False)):
            work += step.work
            yield Step(step.work)  # its offsets are not those of a whole plan
            if solver.peak != INFINITY and (solver.is_finished or work > _CORE_WORK):
                break
        return solver.offsets

    def _climb(self, rung: float) -> Iterator[Step]:
        problem = self._problem
        for base in self._bases_to_come:  # each is slow on a large problem, so yield
            self._bases.append(base)
            yield Step(0)
        climber, target = Climber(problem, self._bases, self._random, opens=not rung), INFINITY
        yield Step(0)
        while True:
            if self._capacity is not None:
                target = self._capacity
            elif not self.bound <= target < self.peak or climber.is_stalled:
                wish = self.bound + int(rung * (self.peak - self.bound))
                target = max(problem.peak_below(min(wish + 1, self.peak)), self.bound)
            yield from climber.attempt(target)
            if climber.search.is_refuted:
                self.bound = max(self.bound, min(problem.peak_above(target), self.peak))
                yield Step(0)
