"""Improve a plan by keeping its bottom, and stacking the rest anew with a beam search.

A beam search leaves the awkward buffers for last, so the top of a plan is its worst part. Much
depends on where the first search happened to put the large buffers, so when progress stalls it
starts afresh.
"""

import math
from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

from nballoc.compiler.decorators import entry
from nballoc.planning.arrays import Floats, Ints, ints, stable_order, zeros
from nballoc.planning.packing.base import Packing, Step, align
from nballoc.planning.packing.beam import best_order
from nballoc.planning.packing.drafts import Beam
from nballoc.planning.packing.problem import Problem

_MOST_CELLS = 1 << 26
_MOST_DRAFTS = 64
_OPENINGS = 10  # searches from nothing, of which the best is improved
_STALL = 25  # rebuilds without progress
_LEAST_SHARE = 0.1  # of the buffers, that a rebuild places
_SOFTNESS = 0.008, 0.035  # as shares of the bound
_GENEROSITY = 0.005  # all rewards together, as a share of the cost if every section were full


class _Stack(NamedTuple):
    peak: int  # in units
    offsets: Ints


def _cells(problem: Problem) -> int:
    """A beam's time and tables grow with this: each round looks at sections and at buffers."""
    return problem.count * max(problem.sections, problem.count // 3)


def can_rebuild(problem: Problem) -> bool:
    return bool(0 < _cells(problem) <= _MOST_CELLS and (problem.pin < 0).all())


@entry
def drop(packing: Packing, order: Ints, floor: Ints) -> None:
    """Let each buffer in turn come to rest on the floor, which rises."""
    for each in range(len(order)):
        buffer = order[each]
        first, end, level = packing.first[buffer], packing.end[buffer], 0
        for section in range(first, end):
            level = max(level, floor[section])
        offset = packing.offset[buffer] = align(level, packing.alignment[buffer])
        top = offset + packing.size[buffer]
        for section in range(first, end):
            floor[section] = top


class Rebuilder:
    def __init__(self, problem: Problem, random: np.random.Generator) -> None:
        self._problem, self._random, self._packing = problem, random, Packing(problem)
        self._bound = int(problem.load.max())

    def steps(self) -> Iterator[Step]:
        """They never end."""
        width = min(math.isqrt(4 * _MOST_CELLS // _cells(self._problem)), _MOST_DRAFTS)
        beam = Beam(self._problem, width, self._random)
        while True:
            yield from self._climb(beam)

    def _climb(self, beam: Beam) -> Iterator[Step]:
        openings = []
        for _ in range(_OPENINGS):
            openings.append((yield from self._rebuild(beam, zeros(0))))
        best, stalled_for = min(openings, key=lambda stack: stack.peak), 0
        while stalled_for < _STALL:
            stack = yield from self._rebuild(beam, self._bottom_of(best.offsets))
            best, stalled_for = (stack, 0) if stack.peak < best.peak else (best, stalled_for + 1)

    def _bottom_of(self, offsets: Ints) -> Ints:
        """The buffers below a random height, in an order in which to drop them."""
        problem, random = self._problem, self._random
        order = stable_order(offsets + ints(random.uniform(0, 0.99) * problem.size))
        return order[: int(problem.count * (1 - _LEAST_SHARE ** random.random()))]

    def _rebuild(self, beam: Beam, kept: Ints) -> Generator[Step, None, _Stack]:
        problem, floor = self._problem, zeros(self._problem.sections)
        drop.call(self._packing.address, kept, floor)
        softness = math.ceil(self._random.uniform(*_SOFTNESS) * self._bound)
        reward = self._rewards(kept, problem.sections * math.exp(self._bound / softness))
        beam.start(floor, problem.sum_by_section(problem.size * (reward > 0)), reward, softness)
        rest = yield from best_order(beam)
        drop.call(self._packing.address, rest, floor)
        offsets = self._packing.offset.copy()
        yield Step(int(problem.span.sum()), offsets)
        return _Stack(int(floor.max()), offsets)

    def _rewards(self, kept: Ints, full_cost: float) -> Floats:
        """Some problems want tall buffers first and others long ones, so chance decides."""
        problem, random = self._problem, self._random
        reward = problem.size ** random.uniform(0.3, 1.3) * problem.span ** random.uniform(0.5, 2.5)
        reward *= random.lognormal(0, 0.2, problem.count)
        reward[kept] = 0
        reward *= _GENEROSITY * random.lognormal() * full_cost / reward.sum()
        return reward
