"""Solve a large problem from its core: plan the buffers that matter, and fit the rest around them.

In a model, only a few sections come near the bound, and most buffers fit in anywhere. The core
starts as the buffers of the fullest sections. Those that find no room join it for the next try.
"""

import copy
from collections.abc import Callable, Generator, Iterator

import numpy as np
from numpy.typing import NDArray

from nballoc.planning.arrays import Ints
from nballoc.planning.lifetimes import Lifetimes
from nballoc.planning.packing.base import INFINITY, Step
from nballoc.planning.packing.fit import place_in_order
from nballoc.planning.packing.problem import Problem

_LEAST_CORE = 300
_TRIES = 12  # before it starts again, from a core of twice the size

# Gives the best offsets that it finds with some effort, and stops if they are within the capacity.
Solve = Callable[[Problem, int], Generator[Step, None, Ints]]


def grow_cores(problem: Problem, solve: Solve) -> Iterator[Step]:
    """It ends once a core would be most of the problem."""
    count = max(_LEAST_CORE, int(problem.crosses(problem.load.argmax()).sum()))
    if 2 * count > problem.count:
        return
    by_fullness = problem.by_descending(problem.fullest_crossed(), problem.nbytes)
    yield Step(0)
    by_size = problem.by_descending(problem.nbytes, problem.duration)
    while 2 * count <= problem.count:
        in_core = problem.pin >= 0
        in_core[by_fullness[:count]] = True
        yield from _grow(problem, solve, in_core, by_size)
        count *= 2


def _grow(
    problem: Problem, solve: Solve, in_core: NDArray[np.bool_], order: Ints
) -> Iterator[Step]:
    """All of this is in the units of the problem."""
    capacity = max(int(problem.load.max()), problem.bound // problem.unit)
    for _ in range(_TRIES):
        yield Step(0)
        if 2 * in_core.sum() > problem.count:
            return
        columns = problem.first, problem.end, problem.size, problem.alignment, problem.pin
        lower, upper, size, alignment, pin = (column[in_core] for column in columns)
        core = Problem(Lifetimes(lower, upper, size, alignment=alignment, offset=pin))
        pinned = copy.copy(problem)
        pinned.pin = problem.pin.copy()
        pinned.pin[in_core] = core.byte_offsets((yield from solve(core, capacity)))
        for step in place_in_order(pinned, order, INFINITY):
            yield step
        assert step.offsets is not None
        tops = step.offsets + problem.size
        sticks_out = tops > max(capacity, tops[in_core].max())
        if not sticks_out.any():
            return
        in_core |= sticks_out
