"""Ordinary NumPy and Numba code that knows nothing of nballoc. Each function returns a job."""

import numpy as np
from numba import njit


@njit
def relax(x, y, rounds):
    for _ in range(rounds):
        difference = x - y
        step = difference * 0.5
        x = y + step
    return x


def _temporaries(elements, rounds):
    x, y = np.ones(elements), np.zeros(elements)
    return lambda: relax(x, y, rounds)


def njit_8():
    return _temporaries(8, 200_000)


def njit_million():
    return _temporaries(1_000_000, 10)


def _stencil(side, steps):
    start = np.random.default_rng(0).random((side, side))

    def job():
        u = start.copy()
        for _ in range(steps):
            around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
            u[1:-1, 1:-1] = u[1:-1, 1:-1] + 0.1 * (around - 4 * u[1:-1, 1:-1])
        return u

    return job


def stencil():
    return _stencil(512, 20)


def large_stencil():
    return _stencil(2560, 2)


def tiny_numpy():
    x = np.ones(8)

    def job():
        for _ in range(2000):
            (x * x + np.zeros(8))[::2].copy()

    return job


def scipy_ode():
    from scipy.integrate import solve_ivp

    def heat(_, u):
        return np.roll(u, 1) - 2 * u + np.roll(u, -1) + u * (1 - u)

    start = np.random.default_rng(0).random(20_000)
    return lambda: solve_ivp(heat, (0, 20), start)


def pandas_groupby():
    import pandas as pd

    random = np.random.default_rng(0)
    frame = pd.DataFrame({"key": random.integers(0, 1000, 500_000), "x": random.random(500_000)})
    return lambda: frame.assign(y=frame.x**2).groupby("key").agg(["mean", "std", "max"])


def skimage_denoise():
    from skimage.restoration import denoise_tv_chambolle

    image = np.random.default_rng(0).random((512, 512))
    return lambda: denoise_tv_chambolle(image, max_num_iter=10)


ARRAY_WORKLOADS = [njit_8, njit_million, tiny_numpy, stencil, large_stencil]
WHOLE_JOBS = [scipy_ode, pandas_groupby, skimage_denoise]

# job: the speed-up over the default allocator that it should reach
TARGETS = {
    **{njit_8: 1.5, njit_million: 4, tiny_numpy: 0.95, stencil: 3, large_stencil: 1},
    **dict.fromkeys(WHOLE_JOBS, 0.97),
}
