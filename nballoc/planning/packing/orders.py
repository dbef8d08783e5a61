"""Orders in which to try the buffers."""

from typing import Any

import numpy as np

from nballoc.planning.arrays import Ints, ints
from nballoc.planning.packing.problem import Problem


def by_descending(problem: Problem, *keys: Any) -> Ints:
    """Buffer numbers by the first key, then the next; ties keep the order of the lifetimes."""
    return ints(np.lexsort((problem.rows, *(-key for key in reversed(keys)))))


def ranks(order: Ints) -> Ints:
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    return rank


def area(problem: Problem) -> Any:
    return problem.duration * problem.nbytes


def fullest_crossed(problem: Problem) -> Ints:
    """For each buffer, the load of the fullest section that it crosses. O(n log n)."""
    result, window, width = np.empty_like(problem.size), problem.load, 1
    while len(chosen := np.flatnonzero(problem.span >= width)):
        result[chosen] = np.maximum(
            window[problem.first[chosen]], window[problem.end[chosen] - width]
        )
        window, width = np.maximum(window[:-width], window[width:]), 2 * width
    return result
