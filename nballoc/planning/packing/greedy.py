"""The greedy portfolio."""

from collections.abc import Callable, Iterator

import numpy as np

from nballoc.planning.arrays import Ints
from nballoc.planning.packing.fit import place_in_order
from nballoc.planning.packing.orders import area, by_descending
from nballoc.planning.packing.problem import Problem
from nballoc.planning.packing.skyline import fill_upwards


def portfolio(problem: Problem, best_peak: Callable[[], int]) -> Iterator[Ints | None]:
    """Yield offsets from each method in turn, and None after each slice of work.

    A method that passes `best_peak()` is dropped early.
    """
    size, duration, span = problem.nbytes, problem.duration, problem.span
    # The buffers of the fullest section go first, stacked so that they leave few holes.
    at_peak = problem.crosses(problem.load.argmax()).astype(np.int64)
    stacks = [(at_peak, at_peak * key, size) for key in (-problem.first, problem.end, duration)]
    if (problem.pin < 0).all():
        for keys in ((duration, size), (area(problem),), (span, size), (size, duration), *stacks):
            yield from fill_upwards(problem, by_descending(problem, *keys))
    plain = [(size, duration), (duration, size), (size,), (duration,), (area(problem),)]
    for tightest, orders in ((True, plain), (False, plain + stacks)):
        for keys in orders:
            order = by_descending(problem, *keys)
            yield from place_in_order(problem, order, tightest, best_peak() // problem.unit + 1)
