"""The density of a particle fluid (SPH), in plain Numba and then with nballoc.

Each particle needs two scratch arrays for its neighbours, whose length varies. Most of the time
goes into the arithmetic, so expect a modest gain: an allocator saves only the allocating.

    python examples/particles.py [PARTICLES]
"""

import argparse
import timeit
from functools import partial
from typing import NamedTuple

import numpy as np
from numba import njit, prange

import nballoc

PER_CELL = 4  # particles, on average


class Grid(NamedTuple):
    """Particles sorted by their cell. Cells are unit squares, with an empty border around them."""

    positions: np.ndarray
    masses: np.ndarray
    starts: np.ndarray  # the first particle of each cell
    side: int


def scatter(count):
    random = np.random.default_rng(0)
    side = int(np.sqrt(count / PER_CELL)) + 3
    positions = random.uniform(1, side - 1, (count, 2))
    cells = positions.astype(int) @ [side, 1]
    starts = np.searchsorted(np.sort(cells), np.arange(side**2 + 1))
    return Grid(positions[np.argsort(cells)], random.uniform(1, 2, count), starts, side)


@njit
def nearby(grid, i, row):
    """The particles of three adjacent cells, in the row before, of or after that of `i`."""
    cell = (int(grid.positions[i, 0]) + row) * grid.side + int(grid.positions[i, 1])
    return range(grid.starts[cell - 1], grid.starts[cell + 2])


@njit
def count_nearby(grid, i):
    return len(nearby(grid, i, -1)) + len(nearby(grid, i, 0)) + len(nearby(grid, i, 1))


@njit
def density(grid, i, neighbours, distances):
    """Find the neighbours within one cell's width, and smooth over their mean distance."""
    x, found = grid.positions, 0
    for row in range(-1, 2):
        for j in nearby(grid, i, row):
            distance = np.sqrt((x[i, 0] - x[j, 0]) ** 2 + (x[i, 1] - x[j, 1]) ** 2)
            neighbours[found], distances[found] = j, distance
            found += distance < 1
    radius, total = min(1.0, 0.25 + distances[:found].mean()), 0.0
    for k in range(found):
        total += grid.masses[neighbours[k]] * max(0.0, 1 - (distances[k] / radius) ** 2) ** 3
    return total * 4 / (np.pi * radius**2)


@njit(parallel=True)
def with_numpy(grid):
    result = np.empty(len(grid.masses))
    for i in prange(len(result)):
        n = count_nearby(grid, i)
        result[i] = density(grid, i, np.empty(n, np.int32), np.empty(n))
    return result


@njit(parallel=True)
def with_pool(grid, pool):
    result = np.empty(len(grid.masses))
    for i in prange(len(result)):
        n = count_nearby(grid, i)
        result[i] = density(grid, i, pool.empty(n, np.int32), pool.empty(n))
    return result


@njit(parallel=True)
def with_arena(grid, arena):
    result = np.empty(len(grid.masses))
    for i in prange(len(result)):
        n = count_nearby(grid, i)
        mark = arena.mark()  # inside the loop, because each thread has its own stack
        result[i] = density(grid, i, arena.empty(n, np.int32), arena.empty(n))
        arena.release(mark)
    return result


def best_time(kernel, expected):
    np.testing.assert_allclose(kernel(), expected, rtol=1e-12)  # this call also compiles
    return min(timeit.repeat(kernel, number=1, repeat=9))


def main(count):
    grid = scatter(count)
    expected = with_numpy(grid)
    times = {"np.empty": best_time(partial(with_numpy, grid), expected)}
    with nballoc.use():
        times["np.empty in use()"] = best_time(partial(with_numpy, grid), expected)
    with nballoc.Pool() as pool:
        times["pool.empty"] = best_time(partial(with_pool, grid, pool), expected)
    with nballoc.Arena() as arena:
        times["arena.empty"] = best_time(partial(with_arena, grid, arena), expected)

    for name, seconds in times.items():
        print(f"{name:<18}{seconds * 1e3:9.2f} ms{times['np.empty'] / seconds:6.2f}x")
    print(f"All results agree. Mean density of {count:,} particles: {expected.mean():.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Time a particle kernel with each allocator.")
    parser.add_argument("particles", type=int, nargs="?", default=500_000)
    count = parser.parse_args().particles
    if count < 1:
        parser.error("there must be at least one particle")
    main(count)
