import numpy as np

from nballoc import Lifetimes


def perfect_packing(seed, count=60, height=64):
    """Drop buffers onto the lowest stretch of a skyline until a rectangle is full."""
    rng, skyline, rows = np.random.default_rng(seed), np.zeros(count // 3, int), []
    while (level := skyline.min()) < height:
        lower = upper = skyline.argmin()
        while (
            upper < len(skyline)
            and skyline[upper] == level
            and (upper == lower or rng.random() < 0.85)
        ):
            upper += 1
        rows.append((lower, upper, min(rng.integers(1, height // 4), height - level)))
        skyline[lower:upper] += rows[-1][2]
    return Lifetimes(*rng.permutation(rows).T)


def random_table(count, seed=0):
    rng = np.random.default_rng(seed)
    lower = rng.integers(0, count, count)
    return Lifetimes(
        lower, lower + rng.integers(1, count // 4, count), rng.integers(1, 10**6, count)
    )
