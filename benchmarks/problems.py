"""Generated packing problems."""

import numpy as np

import nballoc


def short_lived(count):
    random = np.random.default_rng(0)
    lower = np.arange(count)
    size = (2 ** random.uniform(6, 20, count)).astype(np.int64)
    return nballoc.Lifetimes(lower, lower + random.integers(1, 30, count), size)


def long_lived(count):
    random = np.random.default_rng(0)
    lower, size = random.integers(0, count, count), random.integers(1, 10**6, count)
    return nballoc.Lifetimes(lower, lower + random.integers(1, count // 2, count), size)


def mirrored(lifetimes):
    """The same problem, with time reversed and the rows shuffled."""
    rows = np.random.default_rng(0).permutation(len(lifetimes))
    return nballoc.Lifetimes(-lifetimes.upper[rows], -lifetimes.lower[rows], lifetimes.size[rows])
