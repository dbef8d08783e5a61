"""Jobs on small vectors and matrices in other people's libraries, as in `library_jobs.py`."""

import numba
import numpy as np

_EARTH = 398_600.4418


def _states(count):
    random = np.random.default_rng(0)
    return [7_000, 0, 0] + 500 * random.normal(size=(count, 3)), random.normal(size=(count, 3))


def rv2coe():
    from hapsira.core.elements import rv2coe

    @numba.njit
    def eccentricities(positions, velocities):
        out = np.empty(len(positions))
        for i in range(len(out)):
            out[i] = rv2coe(_EARTH, positions[i], velocities[i])[1]
        return out

    positions, velocities = _states(20_000)
    velocities[:, 1] += 7.5
    return lambda: eccentricities(positions, velocities)


def izzo():
    from hapsira.core.iod import izzo

    @numba.njit
    def departures(starts, ends):
        out = np.empty_like(starts)
        for i in range(len(out)):
            out[i] = izzo(_EARTH, starts[i], ends[i], 2_000.0, 0, True, True, 35, 1e-8)[0]
        return out

    starts, _ = _states(10_000)
    ends = np.ascontiguousarray(1.5 * starts[::-1, [1, 0, 2]])
    return lambda: departures(starts, ends)


def support_enumeration():
    from quantecon.game_theory import NormalFormGame, support_enumeration

    game = NormalFormGame(np.random.default_rng(0).random((8, 8, 2)))
    return lambda: support_enumeration(game)


JOBS = {each.__name__: each for each in (rv2coe, izzo, support_enumeration)}
PACKAGES = {"rv2coe": "hapsira", "izzo": "hapsira", "support_enumeration": "quantecon"}
