"""Time one Numba kernel with np.empty, a pool and an arena."""

import argparse
import timeit
from functools import partial
from typing import Any

import numpy as np
from numba import njit

from nballoc import Arena, Pool
from nballoc.cli.common import FAILED, SUCCESS, complain, print_figures

_POLYGONS = 300_000


@njit
def _bending(points: Any, edges: Any, lengths: Any) -> float:
    """How sharply a polygon turns at its corners. `edges` and `lengths` are scratch."""
    corners = len(points)
    for i in range(corners):
        following = i + 1 if i + 1 < corners else 0
        edges[i, 0] = points[following, 0] - points[i, 0]
        edges[i, 1] = points[following, 1] - points[i, 1]
        lengths[i] = edges[i, 0] ** 2 + edges[i, 1] ** 2
    total = 0.0
    for i in range(corners):
        cross = edges[i - 1, 0] * edges[i, 1] - edges[i - 1, 1] * edges[i, 0]
        total += abs(cross) / (lengths[i - 1] + lengths[i])
    return total


@njit
def _with_numpy(points: Any, starts: Any) -> float:
    total = 0.0
    for i in range(len(starts) - 1):
        n = starts[i + 1] - starts[i]
        total += _bending(points[starts[i] : starts[i + 1]], np.empty((n, 2)), np.empty(n))
    return total


@njit
def _with_pool(points: Any, starts: Any, pool: Any) -> float:
    total = 0.0
    for i in range(len(starts) - 1):
        n = starts[i + 1] - starts[i]
        total += _bending(points[starts[i] : starts[i + 1]], pool.empty((n, 2)), pool.empty(n))
    return total


@njit
def _with_arena(points: Any, starts: Any, arena: Any) -> float:
    total, mark = 0.0, arena.mark()
    for i in range(len(starts) - 1):
        n = starts[i + 1] - starts[i]
        total += _bending(points[starts[i] : starts[i + 1]], arena.empty((n, 2)), arena.empty(n))
        arena.release(mark)
    return total


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(arguments: argparse.Namespace) -> int:
    print(f"Measuring the corners of {_POLYGONS:,} polygons, with two scratch arrays for each.")
    print("The first run after installing compiles nballoc, which takes a while.", flush=True)
    random = np.random.default_rng(0)
    starts = np.cumsum([0, *random.integers(3, 9, _POLYGONS)])
    points = random.random((starts[-1], 2))
    with Pool() as pool, Arena() as arena:
        kernels = {
            "np.empty": partial(_with_numpy, points, starts),
            "pool.empty": partial(_with_pool, points, starts, pool),
            "arena.empty": partial(_with_arena, points, starts, arena),
        }
        results = {name: kernel() for name, kernel in kernels.items()}
        times = {
            name: min(timeit.repeat(each, number=1, repeat=7)) for name, each in kernels.items()
        }
    print()
    plain = times["np.empty"]
    print_figures({name: f"{t * 1e3:6.1f} ms  {plain / t:4.1f}x" for name, t in times.items()})
    if len(set(results.values())) != 1:
        complain(f"the results differ: {results}")
        return FAILED
    print(f"\nAll three results agree: {results['np.empty']:.6f}")
    return SUCCESS
