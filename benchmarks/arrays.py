"""Compiled loops that make one short-lived array for each item."""

import numpy as np
from numba import njit, prange

ITEMS = 200_000


def lengths(smallest, largest):
    return np.random.default_rng(0).integers(smallest, largest + 1, ITEMS)


# Each loop writes to its array and adds up its address, so the array has to exist.


@njit(forceinline=True)
def _use(array):
    array[0] = 1.0
    return array.ctypes.data


@njit
def with_numpy(lengths):
    total = np.uint64(0)
    for i in range(len(lengths)):
        total += _use(np.empty(lengths[i]))
    return total


@njit
def with_pool(lengths, pool):
    total = np.uint64(0)
    for i in range(len(lengths)):
        total += _use(pool.empty(lengths[i]))
    return total


@njit(parallel=True)
def with_pool_in_prange(lengths, pool):
    total = np.uint64(0)
    for i in prange(len(lengths)):
        total += _use(pool.empty(lengths[i]))
    return total


@njit
def with_arena(lengths, arena):
    total = np.uint64(0)
    for i in range(len(lengths)):
        mark = arena.mark()
        total += _use(arena.empty(lengths[i]))
        arena.release(mark)
    return total


@njit
def ignore(argument):
    return 0
