"""Jobs in libraries that are built on Numba. Each function gives the call to time.

They import the library late, so that a process can first choose how it is compiled.
"""

import numba
import numpy as np


def nelder_mead():
    from quantecon.optimize import nelder_mead

    @numba.njit
    def rosenbrock(x):
        return -(100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2)

    starts = np.random.default_rng(0).uniform(-2, 2, (1000, 2))
    return lambda: np.array([nelder_mead(rosenbrock, start).x for start in starts])


def _table():
    random = np.random.default_rng(0)
    return np.where(random.random((100_000, 20)) < 0.1, np.nan, random.random((100_000, 20)))


def nanquantile():
    import numbagg

    table = _table()
    return lambda: numbagg.nanquantile(table, [0.25, 0.75], axis=1)


def group_nanvar():
    import numbagg

    table, labels = _table(), np.arange(20) % 4
    return lambda: numbagg.group_nanvar(table, labels, axis=1)


JOBS = {each.__name__: each for each in (nelder_mead, nanquantile, group_nanvar)}
