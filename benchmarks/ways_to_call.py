"""The README's kernel, declared and warmed up in the ordinary ways. All should be equally fast.

Each function takes the decorator, and gives the call to time.
"""

from functools import partial

import numba
import numpy as np

_POSITION, _MASS = np.random.default_rng(0).random((400, 3)), np.random.default_rng(1).random(400)


def _gravity(position, mass):
    force = np.zeros_like(position)
    for i in numba.prange(len(mass)):
        for j in range(len(mass)):
            if i != j:
                d = position[j] - position[i]
                r2 = np.sum(d * d)
                force[i] += mass[j] * d / (r2 * np.sqrt(r2))
    return force


def _greek(ξ, μ):
    force = np.zeros_like(ξ)
    for i in range(len(μ)):
        for j in range(len(μ)):
            if i != j:
                d = ξ[j] - ξ[i]
                r2 = np.sum(d * d)
                force[i] += μ[j] * d / (r2 * np.sqrt(r2))
    return force


def _kernel(position, mass, force):
    force[:] = 0
    for i in range(len(mass)):
        for j in range(len(mass)):
            if i != j:
                d = position[j] - position[i]
                r2 = np.sum(d * d)
                force[i] += mass[j] * d / (r2 * np.sqrt(r2))


def plain(jit):
    return partial(jit(_gravity), _POSITION, _MASS)


def another_width_first(jit):
    function = jit(_gravity)
    function(np.eye(2), np.ones(2))
    return partial(function, _POSITION, _MASS)


def explicit_signature(jit):
    return partial(jit("f8[:, :](f8[:, :], f8[:])")(_gravity), _POSITION, _MASS)


def gufunc(jit):
    """It is optimized under `install(optimize=True)`."""
    import nballoc

    if jit is not numba.njit:
        nballoc.install(optimize=True)
    try:
        vectorize = numba.guvectorize("void(f8[:, :], f8[:], f8[:, :])", "(n,d),(n)->(n,d)")
        return partial(vectorize(_kernel), _POSITION, _MASS)
    finally:
        nballoc.uninstall()


def parallel_on_one_thread(jit):
    numba.set_num_threads(1)
    return partial(jit(parallel=True)(_gravity), _POSITION, _MASS)


def greek_names(jit):
    return partial(jit(_greek), _POSITION, _MASS)


def recompiled(jit):
    call = plain(jit)
    call()
    call.func.recompile()
    return call


WAYS = {
    each.__name__: each
    for each in (
        *(plain, another_width_first, explicit_signature, gufunc, parallel_on_one_thread),
        *(greek_names, recompiled),
    )
}
