"""An array expression is computed straight into its reduction or its assignment."""

import numba
import numpy as np
import pytest

import nballoc
from tests.optimizer.support import allocations

pytestmark = pytest.mark.slow
A, B = np.random.default_rng(0).normal(size=(2, 300, 200))
REDUCTIONS = "sum", "prod", "mean", "min", "max", "argmin", "argmax", "any", "all"


def function_of(*lines):
    exec("def f(a, b):\n " + "\n ".join(lines), scope := {"np": np})
    return scope["f"]


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int8, np.uint32])
def test_reductions_allocate_nothing(dtype):
    calls = [f"np.{name}(a - b), (np.sqrt(a * a) + b).{name}()" for name in REDUCTIONS]
    function = nballoc.njit(function_of(f"return {', '.join(calls)}"))
    a, b = (np.abs(each * 9).astype(dtype) for each in (A, B))
    assert allocations(function, a, b) == allocations(function, a[:, :1].copy(), b[:1]) == 0


def test_extremes_under_fastmath():
    function = function_of("return (a + b).min(), (a + b).max(), np.argmin(a * b)")
    assert allocations(function, A, B, fastmath=True) == 0


def test_the_first_nan_wins():
    function = function_of("return (a + b).min(), (a + b).argmax(), np.argmin(a * b)")
    assert allocations(function, np.array([1, -np.inf, np.nan, 0, np.nan]), np.ones(5)) == 0


@pytest.mark.parametrize(
    "statement",
    [
        "a[:] = a * 2 + b",
        "a[1:, ::2] = np.sin(b[1:, ::2]) + 1",
        "a[0] = a[1] - b[2]",
        "a += b * b",
        "a[3] *= b[0] + a[3]",
        "a[1:-1, 1:-1] = a[1:-1, 1:-1] + b[2:, 2:]",
    ],
)
def test_assignments_allocate_nothing(statement):
    assert allocations(function_of(statement), A, B) == 0


@pytest.mark.parametrize(
    "statement",
    ["a[1:] = a[:-1] + b[1:]", "a += a[::-1] * 2", "a[:] = b[:1] + 1", "a[:] = a[0] + b"],
)
def test_overlap_and_broadcasting_take_the_long_way(statement):
    assert allocations(function_of(statement), A, B) <= 1


@pytest.mark.parametrize(
    ("statement", "a", "b"),
    [
        ("return np.sum(a - b)", np.ones(3), np.ones(4)),
        ("return np.min(a - b)", np.ones(0), np.ones(0)),
        ("return (a * b).argmax()", np.ones((2, 0)), np.ones(1)),
        ("a[:] = b + 1", np.ones(30), np.ones(40)),
        ("a[:] = 1 / b", np.ones(30, complex), np.arange(30)[::-1] * 1j),
        ("a /= b * 2", np.ones(30, complex), np.arange(30.0)[::-1].copy()),
    ],
)
def test_errors_and_what_is_written_before_them(statement, a, b):
    def outcome(jit):
        target = a.copy()
        try:
            result = jit(function)(target, b)
        except (ValueError, ZeroDivisionError) as error:
            result = repr(error)
        return result, target

    function = function_of(statement)
    np.testing.assert_equal(outcome(nballoc.njit), outcome(numba.njit))
