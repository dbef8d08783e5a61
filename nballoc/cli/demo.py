"""Time a Numba kernel with nballoc.njit, and another with a pool and an arena."""

import argparse
import inspect
import sys
import timeit
from functools import partial
from typing import Any

import numpy as np
from numba import njit

import nballoc
from nballoc import Arena, Pool
from nballoc.cli.common import FAILED, SUCCESS, print_figures
from nballoc.kernels.alloc.allocate import allocate_slowly

_BODIES, _POLYGONS = 400, 300_000


def gravity(position: Any, mass: Any) -> Any:
    force = np.zeros_like(position)
    for i in range(len(mass)):
        for j in range(len(mass)):
            if i != j:
                d = position[j] - position[i]
                r2 = np.sum(d * d)
                force[i] += mass[j] * d / (r2 * np.sqrt(r2))
    return force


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
    return SUCCESS if _show_njit() and _show_allocators() else FAILED


def _show_njit() -> bool:
    print(f"The gravity between {_BODIES} bodies, written with arrays:\n")
    print(inspect.getsource(gravity), flush=True)
    random = np.random.default_rng(0)
    bodies = random.random((_BODIES, 3)), random.random(_BODIES)
    compilers = {"numba.njit": njit, "nballoc.njit": nballoc.njit}
    if not _race({name: partial(jit(gravity), *bodies) for name, jit in compilers.items()}):
        return False
    print("\nBoth results agree to the last bit. nballoc.explain says what became of each array:\n")
    print(nballoc.explain(gravity, *bodies))
    return True


def _show_allocators() -> bool:
    print(f"\nMeasuring the corners of {_POLYGONS:,} polygons, with two scratch arrays for each.")
    if not allocate_slowly.is_cached():
        print("This first run compiles nballoc's allocators, which takes a while.")
    print(flush=True)
    random = np.random.default_rng(0)
    starts = np.cumsum([0, *random.integers(3, 9, _POLYGONS)])
    points = random.random((starts[-1], 2))
    with Pool() as pool, Arena() as arena:
        kernels = {
            "np.empty": partial(_with_numpy, points, starts),
            "pool.empty": partial(_with_pool, points, starts, pool),
            "arena.empty": partial(_with_arena, points, starts, arena),
        }
        if not _race(kernels):
            return False
    print("\nAll three results agree.")
    return True


def _race(kernels: dict[str, Any]) -> bool:
    """Print the time of each, and its speed over the first. Returns whether their results agree."""
    first, *others = (kernel() for kernel in kernels.values())
    times = {name: min(timeit.repeat(each, number=1, repeat=7)) for name, each in kernels.items()}
    plain = next(iter(times.values()))
    print_figures({name: f"{t * 1e3:6.1f} ms  {plain / t:4.1f}x" for name, t in times.items()})
    if all(np.array_equal(first, each) for each in others):
        return True
    print("nballoc: the results differ", file=sys.stderr)
    return False
