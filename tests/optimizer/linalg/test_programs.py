"""Generated programs that mix linear algebra with views, updates and helpers, beside Numba."""

import random
import warnings

import numba
import numpy as np
import pytest

import nballoc
from tests.optimizer.support import counting

pytest.importorskip("scipy")
pytestmark = pytest.mark.slow

# M is a square matrix, V a vector and S a number. All stay small, and all systems well conditioned.
_MATRICES = (
    *("M @ M", "M.T @ M", "(M - M) @ M.T", "M[::-1] @ M[:, ::-1]", "np.outer(V, V) @ M"),
    *("np.linalg.inv(firm(M))", "np.linalg.cholesky(firm(M))", "np.linalg.solve(firm(M), M).T"),
    *("M[:, :2] @ M[:2]", "M * S", "sandwich(M, M)"),
)
_VECTORS = "M @ V", "V @ M", "M.T.dot(V + V)", "np.linalg.solve(firm(M), V)", "M @ M[:, 0]", "V * S"
_NUMBERS = (
    *("V @ V", "np.vdot(M[0], V)", "V @ M @ V", "np.linalg.norm(V - 2 * V)", "np.linalg.norm(M.T)"),
    *("1 / np.linalg.det(firm(M))", "np.linalg.norm(M[:, 1])"),
)
_STATEMENTS = (
    *("M = np.ascontiguousarray(np.sin({m}))", "M[:] = np.sin({m})", "M += 0.01 * np.sin({m})"),
    *("V = np.sin({v})", "V[::-1] = np.sin({v})", "M[t % 2] = np.sin({v})", "S = np.sin({s})"),
    *("V = V", "M = M", "V = M[1]", "if t % 2: V = np.cos({v})", "out[t] += {v}"),
)
_SOURCE = """
@jit
def firm(a):
    return a @ a.T + np.eye(len(a))

@jit
def sandwich(a, b):
    inner = a @ b
    return inner @ a.T

@jit
def main(a, b, x, y):
    out, s = np.zeros((3, len(x))), 0.5
    for t in range(3):
{}
    return out, a, b, x, y, s
"""


def program(seed):
    choice = random.Random(seed).choice
    names = {"M": "ab", "V": "xy", "S": "s"}
    forms = {"m": _MATRICES, "v": _VECTORS, "s": _NUMBERS}
    lines = (choice(_STATEMENTS).format(**{k: choice(forms[k]) for k in forms}) for _ in range(7))
    text = "\n".join(8 * " " + line for line in lines)
    return _SOURCE.format("".join(choice(names.get(letter, letter)) for letter in text))


def arguments(n):
    generator = np.random.default_rng(n)
    return *generator.normal(size=(2, n, n)) / n, *generator.normal(size=(2, n)) / n


def compiled(source, compiler):
    names = {"np": np, "jit": compiler.njit(fastmath={"reassoc"}), "__name__": __name__}
    exec(source, names)
    return names["main"]


def test_generated_programs_behave_as_under_numba(request):
    warnings.simplefilter("ignore", numba.NumbaPerformanceWarning)
    for seed in range(40 if request.config.getoption("long") else 1):
        source = program(request.config.getoption("seed") + seed)
        plain, optimized = (compiled(source, each) for each in (numba, nballoc))
        for n in 2, 5, 18:
            theirs, ours = arguments(n), arguments(n)
            pairs = zip((*plain(*theirs), *theirs), (*optimized(*ours), *ours), strict=True)
            for expected, actual in pairs:
                np.testing.assert_allclose(actual, expected, atol=1e-7, err_msg=source)
            with counting() as counts:
                optimized(*arguments(n))
            assert counts.made == counts.freed, source
