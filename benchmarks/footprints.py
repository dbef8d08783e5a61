"""Programs whose peak memory an allocator can spoil. `scale` multiplies their steps or sizes."""

import numpy as np
from numba import njit

KIB, MIB = 2**10, 2**20


@njit
def compiled_ones(count):
    return np.ones(count)


@njit
def compiled_empty(count):
    return np.empty(count)


def filled(nbytes):
    return np.ones(int(nbytes), np.uint8)


def concatenating(scale=1):
    data, kept = np.ones(1), []
    for _ in range(int(128 * scale)):
        data = np.concatenate([data, np.ones(2**17)])
        kept.append(data[-100:].copy())


def growing(scale=1):
    kept = []
    for step in range(1, int(200 * scale)):
        data = filled(step * MIB)
        kept.append(data[:1000].copy())


def growing_slowly(scale=1):
    kept = []
    for step in range(1, int(2000 * scale)):
        data = compiled_ones(step * KIB)
        kept.append(data[:100].copy())


def resizing(scale=1):
    data, kept = filled(MIB), []
    for step in range(2, int(40 * scale)):
        data.resize(step * 8 * MIB, refcheck=False)
        data[-8 * MIB :] = 1
        kept.append(filled(3 * MIB))


def shrinking(scale=1):
    data, kept = filled(300 * MIB * scale), []
    while len(data) > KIB:
        data = data[: len(data) * 9 // 10].copy()
        kept.append(data[: len(data) // 20].copy())


def sparse(scale=1):
    for make, nbytes in ((np.zeros, MIB), (np.empty, MIB), (np.zeros, MIB), (np.zeros, 6 * MIB)):
        arrays = [make(nbytes, np.uint8) for _ in range(int(500 * scale))]
        for array in arrays:
            array[0] = 1
        del arrays


def sparse_in_turn(scale=1):
    random = np.random.default_rng(0)
    for _ in range(int(400 * scale)):
        array = compiled_empty(32 * MIB)
        array[random.integers(len(array), size=200)] = 1
        del array


def dense_then_sparse(scale=1):
    for _ in range(4):
        filled(200 * MIB * scale)
    arrays = [np.empty(MIB, np.uint8) for _ in range(int(200 * scale))]
    for array in arrays:
        array[0] = 1
    filled(200 * MIB * scale)


def mixed_sizes(scale=1):
    random = np.random.default_rng(0)
    live = [None] * int(200 * scale)
    for nbytes in np.exp(random.uniform(np.log(64), np.log(32 * MIB), int(4000 * scale))):
        live[random.integers(len(live))] = filled(nbytes)


def small_then_large(scale=1):
    for nbytes in (4 * KIB, 64 * MIB, 100 * KIB, 3 * MIB, 600, 20 * MIB):
        arrays = [filled(nbytes) for _ in range(int(200 * MIB * scale) // nbytes)]
        del arrays


def arrays_then_objects(scale=1):
    for _ in range(3):
        for _ in range(5):
            (filled(100 * MIB * scale) * 2 + filled(100 * MIB * scale)).sum()
        objects = [bytes(1000) + b"." for _ in range(int(200_000 * scale))]
        del objects


def tiny_arrays(scale=1):
    return [np.ones(3) for _ in range(int(4_000_000 * scale))]


def small_arrays(scale=1):
    return [np.ones(9 + 8 * (each % 16)) for each in range(int(1_000_000 * scale))]


def medium_arrays(scale=1):
    return [np.ones(513) for _ in range(int(200_000 * scale))]


def tiny_compiled_arrays(scale=1):
    return [compiled_ones(3) for _ in range(int(2_000_000 * scale))]


PROGRAMS = [
    *(concatenating, growing, growing_slowly, resizing, shrinking, sparse, sparse_in_turn),
    *(dense_then_sparse, mixed_sizes, small_then_large, arrays_then_objects),
    *(tiny_arrays, small_arrays, medium_arrays, tiny_compiled_arrays),
]
