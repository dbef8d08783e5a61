"""The greedy portfolio."""

from collections.abc import Callable, Iterator

from nballoc.planning.arrays import Ints
from nballoc.planning.packing.fit import place_in_order
from nballoc.planning.packing.orders import area, by_descending
from nballoc.planning.packing.problem import Problem
from nballoc.planning.packing.skyline import fill_upwards


def portfolio(problem: Problem, best_peak: Callable[[], int]) -> Iterator[Ints | None]:
    """Yield offsets from each method in turn, and None after each slice of work.

    A method that passes `best_peak()` is dropped early.
    """
    size, duration, span = problem.nbytes, problem.duration, problem.end - problem.first
    if (problem.pin < 0).all():
        for keys in ((duration, size), (area(problem),), (span, size), (size, duration)):
            yield from fill_upwards(problem, by_descending(problem, *keys))
    for keys in ((size, duration), (duration, size), (size,), (duration,), (area(problem),)):
        order = by_descending(problem, *keys)
        for tightest in (True, False):
            yield from place_in_order(problem, order, tightest, best_peak() // problem.unit + 1)
