"""Improve a plan by keeping its bottom, and stacking the rest anew with a beam search.

A beam search leaves the awkward buffers for last, so the top of a plan is its worst part. Turned
upside down, the plan has its other end rebuilt. Much depends on where the first search happened to
put the large buffers, so when progress stalls it starts afresh, with a wider beam.
"""

import itertools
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
_WIDTHS = (1, 2, 4)  # in turn, as multiples of the first
_OPENINGS = 10  # searches from nothing, of which the best is improved
_STALL = 25  # rebuilds without progress
_LEAST_SHARE = 0.1  # of the buffers, that a rebuild places
_SOFTNESS = 0.008, 0.035  # as shares of the bound
_STRAIN_SOFTNESS = 0.005
_GENEROSITY = 0.005  # all rewards together, as a share of the cost if every section were full


class _Stack(NamedTuple):
    strain: float  # a soft peak, which is lower if fewer buffers are on chains that nearly reach it
    order: Ints  # in which to drop the buffers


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
        least_width = min(math.isqrt(4 * _MOST_CELLS // _cells(self._problem)), 32)
        for factor in itertools.cycle(_WIDTHS):
            yield from self._climb(Beam(self._problem, factor * least_width, self._random))

    def _climb(self, beam: Beam) -> Iterator[Step]:
        openings = []
        for _ in range(_OPENINGS):
            openings.append((yield from self._rebuild(beam, zeros(0))))
        best, stalled_for = min(openings, key=lambda stack: stack.strain), 0
        while stalled_for < _STALL:
            stack = yield from self._rebuild(beam, self._bottom_of(best.order))
            best, stalled_for = (
                (stack, 0) if stack.strain < best.strain else (best, stalled_for + 1)
            )

    def _bottom_of(self, order: Ints) -> Ints:
        problem, random = self._problem, self._random
        offsets = self._dropped(order[:: random.choice((1, -1))])
        order = stable_order(offsets + ints(random.uniform(0, 0.99) * problem.size))
        return order[: int(problem.count * (1 - _LEAST_SHARE ** random.random()))]

    def _rebuild(self, beam: Beam, kept: Ints) -> Generator[Step, None, _Stack]:
        problem, floor = self._problem, zeros(self._problem.sections)
        drop.call(self._packing.address, kept, floor)
        softness = math.ceil(self._random.uniform(*_SOFTNESS) * self._bound)
        reward = self._rewards(kept, problem.sections * math.exp(self._bound / softness))
        beam.start(floor, problem.sum_by_section(problem.size * (reward > 0)), reward, softness)
        order = np.concatenate([kept, (yield from best_order(beam))])
        offsets = self._dropped(order)
        yield Step(int(problem.span.sum()), offsets)
        return _Stack(self._strain(offsets + problem.size + self._dropped(order[::-1])), order)

    def _rewards(self, kept: Ints, full_cost: float) -> Floats:
        """Some problems want tall buffers first and others long ones, so chance decides."""
        problem, random = self._problem, self._random
        reward = problem.size ** random.uniform(0.3, 1.3) * problem.span ** random.uniform(0.5, 2.5)
        reward *= random.lognormal(0, 0.2, problem.count)
        reward[kept] = 0
        reward *= _GENEROSITY * random.lognormal() * full_cost / reward.sum()
        return reward

    def _dropped(self, order: Ints) -> Ints:
        drop.call(self._packing.address, ints(order), zeros(self._problem.sections))
        return self._packing.offset.copy()

    def _strain(self, chains: Ints) -> float:
        """`chains` has the height of the tallest stack that each buffer is part of."""
        problem, softness, peak = self._problem, _STRAIN_SOFTNESS * self._bound, chains.max()
        weights = np.exp((chains - peak) / softness) * problem.size * problem.span
        return float(peak + softness * math.log(weights.sum()))
