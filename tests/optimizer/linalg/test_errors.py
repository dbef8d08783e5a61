"""Operands that are singular, indefinite, not finite, empty or mismatched fare as under Numba."""

import numpy as np
import pytest

from tests.optimizer.linalg.support import assert_agree, outcomes, random

pytest.importorskip("scipy")
pytestmark = pytest.mark.slow

FACTORIZATIONS = pytest.mark.parametrize("name", ["solve", "inv", "det", "cholesky"])


def right_side(name, rows):
    return np.ones((rows, 2)) if name == "solve" else 0


@FACTORIZATIONS
@pytest.mark.parametrize("n", [2, 3, 6, 20])
def test_lapack_decides_what_is_singular(name, n):
    """Rounding leaves a tiny pivot in some of these, and none in others."""
    errors = 0
    for seed in range(200):
        factor = np.round(3 * random("f8", "C", n, n - 1, seed=seed)) / (1 + seed % 3)
        a = factor @ factor.T
        if seed % 2:
            a[seed % n] = a[(seed + 1) % n]
        expected, *ours = outcomes(name, a, right_side(name, n))
        has_failed = [isinstance(x, tuple) or not np.any(x) for x in (expected, *ours)]
        assert has_failed == has_failed[:1] * 3
        assert not has_failed[0] or ours == [expected] * 2
        errors += has_failed[0]
    assert errors


@FACTORIZATIONS
@pytest.mark.parametrize("value", [np.nan, np.inf, -1.0, 0.0])
@pytest.mark.parametrize("n", [3, 20])
def test_one_bad_item(name, value, n):
    for place in (0, 0), (2, 1), (1, 2), (n - 1, n - 1):
        a = np.eye(n) + 0.01
        a[place] = value
        assert_agree(name, a, right_side(name, n))


def test_a_right_side_must_be_finite_before_it_must_fit():
    assert "infs or NaNs" in assert_agree("solve", np.eye(3), np.full((2, 2), np.nan))[1]
    assert "not dimensionally valid" in assert_agree("solve", np.eye(3), np.ones((2, 2)))[1]


def test_under_nnan_a_nan_raises_nothing():
    a = np.array([[1, np.nan], [2, 3]])
    assert np.isnan(outcomes("inv", a, flags=frozenset({"fast"}))).all()


@FACTORIZATIONS
def test_empty_and_oblong_matrices(name):
    assert_agree(name, np.ones((0, 0)), right_side(name, 0))
    assert isinstance(assert_agree(name, np.ones((3, 2)), right_side(name, 3)), tuple)
    assert_agree(name, np.ones((3, 0)), right_side(name, 3))


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("matmul", (2, 3), (2, 3)),
        ("matmul", (2, 0), (3, 4)),
        ("matmul", (0, 2), (2, 4)),
        ("matmul", (0, 2), (3, 4)),
        ("matmul", (30, 0), (0, 40)),
        ("matmul", (0, 2**31), (2**31, 0)),
        ("dot", (3,), (2, 3)),
        ("dot", (0,), (2, 3)),
        ("method", (2, 3), (2,)),
        ("method", (2, 0), (2,)),
        ("dot", (3,), (2,)),
        ("dot", (0,), (2,)),
        ("dot", (0,), (0,)),
        ("vdot", (3,), (2,)),
    ],
)
def test_the_shapes_of_products(name, first, second):
    assert_agree(name, np.ones(first), np.ones(second))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_norms_that_are_not_finite(value):
    assert_agree("norm2", np.array([1.0, value, 2.0]))
    assert assert_agree("norm2", np.ones(0)) == 0
