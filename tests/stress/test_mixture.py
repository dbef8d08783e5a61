"""Slabs, resizing, retention and inherited heaps, all at once on several threads."""

import collections
import contextlib
import gc
import random

import numpy as np
import pytest
from numba import njit

import nballoc

from ..support import in_threads, isolated

pytestmark = pytest.mark.slow


@njit(nogil=True)
def compiled_arrays(count, longest, value):
    return [np.full(1 + each * 7 % longest, value, np.uint8) for each in range(count)][::50]


def many_compiled(rng, value):
    return compiled_arrays(rng.randrange(1, 30_000), rng.choice([20, 900, 3000]), value)


def many_from_numpy(rng, value):
    return [np.full(rng.randrange(1, 1500), value, np.uint8) for _ in range(3000)]


def resized(rng, value):
    array = np.zeros(length := int(2 ** rng.uniform(10, 26)), np.uint8)
    assert not array.any()
    array[:] = value
    array.resize(int(2 ** rng.uniform(3, 26)), refcheck=False)
    assert (array[:length] == value).all()
    array[:] = value
    return [array]


def survivors(rng, value):
    for _ in range(10):
        with nballoc.use(limit="1 GiB", numba=False) as pool:
            array = np.full(rng.randrange(1, 10**5), value, np.uint8)
        pool.check()
        yield array


def mix(rounds, seed):
    compiled_arrays(1, 1, 1)
    pool, shared = nballoc.install(), collections.deque()

    def work(number):
        rng = random.Random(f"{seed} {number} {len(shared)}")
        for _ in range(20):
            make = rng.choice([many_compiled, many_from_numpy, resized, survivors])
            value = rng.randrange(1, 250)
            shared.extend([(array, value) for array in make(rng, value)])
            with contextlib.suppress(IndexError):
                for _ in range(max(len(shared) - 25_000, rng.randrange(300))):
                    array, value = shared.popleft()
                    assert array[0] == value == array[-1]

    for _ in range(rounds):
        in_threads(work, 4)
        pool.check()
    shared.clear()
    gc.collect()
    assert pool.stats().used_bytes == 0


def test_every_array_keeps_its_bytes(effort, seed):
    isolated(mix, effort(2, 100), seed)
