"""Each operation, compiled by Numba and in the optimizer's two ways."""

import functools
import warnings

import numba
import numpy as np

import nballoc
from tests.optimizer.support import counting

EXPRESSIONS = {
    "matmul": "a @ b",
    "dot": "np.dot(a, b)",
    "method": "a.dot(b)",
    "vdot": "np.vdot(a, b)",
    "norm": "np.linalg.norm(a)",
    "norm2": "np.linalg.norm(a, ord=2)",
    "solve": "np.linalg.solve(a, b)",
    "inv": "np.linalg.inv(a)",
    "det": "np.linalg.det(a)",
    "cholesky": "np.linalg.cholesky(a)",
}
_SOURCE = """
def once(a, b, times):
    return {0}

def in_a_loop(a, b, times):
    for step in range(times):
        result = {0}
        if step == times - 1:
            return result
    raise AssertionError
"""
REASSOCIATE = frozenset({"reassoc"})  # with this alone, infinities and NaNs are defined


@functools.cache
def compiled(name, flags=REASSOCIATE):
    """Numba's, our general routine, and a loop that gets straight-line code for small shapes."""
    names = {"np": np, "__name__": __name__}
    exec(_SOURCE.format(EXPRESSIONS[name]), names)
    plain, ours = (each.njit(fastmath=set(flags)) for each in (numba, nballoc))
    return plain(names["once"]), ours(names["once"]), ours(names["in_a_loop"])


def outcomes(name, a, b=0, flags=REASSOCIATE):
    """The result or the error of each of the three. Ours leak nothing, and change no operand."""
    found, before = [], (np.copy(a), np.copy(b))
    for at, function in enumerate(compiled(name, flags)):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", numba.NumbaPerformanceWarning)
            warnings.simplefilter("error", RuntimeWarning)
            found.append(_outcome(function, a, b))
        if at:
            with counting() as counts:
                _outcome(function, a, b)
            assert counts.made == counts.freed or isinstance(found[-1], tuple)
    np.testing.assert_equal((a, b), before)
    return found


def _outcome(function, a, b):
    try:
        return function(a, b, 2)
    except (ValueError, OverflowError, np.linalg.LinAlgError) as error:
        return type(error), str(error)


def assert_agree(name, a, b=0, flags=REASSOCIATE, digits=0.7):
    """Returns Numba's outcome."""
    expected, *ours = outcomes(name, a, b, flags)
    for actual in ours:
        assert type(actual) is type(expected)
        if isinstance(expected, tuple):
            assert actual == expected
            continue
        if isinstance(expected, np.ndarray):
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            assert actual.strides == expected.strides or not expected.size
        tolerance = np.finfo(a.dtype).eps ** digits
        scale = np.abs(np.asarray(expected)[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)
    return expected


def random(dtype, layout, *shape, seed=0):
    generator = np.random.default_rng([seed, *shape])
    real, imaginary = generator.normal(size=(2, *shape))
    items = real + 1j * imaginary if np.dtype(dtype).kind == "c" else real
    return laid_out(items.astype(dtype), layout)


def laid_out(array, layout):
    if layout != "A":
        return np.array(array, order=layout)
    spread = np.zeros([2 * each + 1 for each in array.shape], array.dtype)
    view = spread[(slice(1, None, 2),) * array.ndim]
    view[...] = array
    return view
