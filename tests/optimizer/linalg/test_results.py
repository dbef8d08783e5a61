"""Our loops give Numba's results, in every type and layout, and are as accurate as LAPACK."""

import itertools

import numba
import numpy as np
import pytest

import nballoc
from tests.optimizer.linalg.support import assert_agree, compiled, laid_out, outcomes, random

pytest.importorskip("scipy")
pytestmark = pytest.mark.slow

# These reach straight-line code, vector lanes, our loops, and BLAS or LAPACK.
SIZES = 2, 3, 6, 11, 20
_QUICK = [("f8", "C"), ("c16", "F")]


@pytest.fixture(params=itertools.product(("f4", "f8", "c8", "c16"), "CFA"), ids="-".join)
def kind(request):
    if request.param not in _QUICK and not request.config.getoption("long"):
        pytest.skip("--long runs every type and layout")
    return request.param


def test_products_of_matrices(kind):
    dtype, layout = kind
    shapes = (2, 3, 2), (3, 1, 4), (5, 7, 6), (1, 30, 9), (9, 30, 1), (1, 99, 1), (17, 20, 23)
    for other in dict.fromkeys(("C", layout)):
        for m, k, n in shapes:
            assert_agree("matmul", random(dtype, layout, m, k), random(dtype, other, k, n))
            assert_agree("matmul", random(dtype, other, m, k), random(dtype, layout, k, n))


def test_products_with_vectors(kind):
    dtype, layout = kind
    for n in 1, 3, 40:
        x, y, matrix = (random(dtype, layout, *s, seed=i) for i, s in enumerate([[n], [n], [n, 5]]))
        assert_agree("dot", x, matrix)
        assert_agree("method", laid_out(matrix.T, layout), x)
        assert_agree("dot", x, y)
        assert_agree("vdot", x, y)


def test_norms(kind):
    dtype, layout = kind
    tiny, huge = np.finfo(dtype).tiny ** 0.65, np.finfo(dtype).max ** 0.65  # 1e-200 and 1e200
    for n in 1, 3, 40:
        for scale in 1, 0, tiny, huge:
            for name, shape in ("norm2", [n]), ("norm", [n, 2]):
                operand = laid_out((random(dtype, "C", *shape) * scale).astype(dtype), layout)
                assert (assert_agree(name, operand) > 0) == (scale > 0)


@pytest.mark.parametrize("name", ["solve", "inv", "det", "cholesky"])
def test_factorizations(name, kind):
    dtype, layout = kind
    for n in SIZES:
        a = random(dtype, "C", n, n)
        a = a @ a.conj().T + np.eye(n, dtype=dtype) if name == "cholesky" else a
        if name == "cholesky":  # neither the upper triangle nor an imaginary diagonal is read
            a += np.triu(a, 1) + (1j * np.eye(n) if a.dtype.kind == "c" else 0)
        b = random(dtype, layout, n, 2) if name == "solve" else 0
        assert_agree(name, laid_out(a, layout), b, digits=0.6)


@pytest.mark.parametrize("name", ["solve", "inv", "det", "cholesky"])
@pytest.mark.parametrize("scale", [1e-300, 1e-160, 1e-100, 1e100, 1e160, 1e300])
def test_extreme_scales(name, scale):
    a = random("f8", "C", 3, 3)
    b = random("f8", "C", 3, 2) if name == "solve" else 0
    assert_agree(name, (a @ a.T + np.eye(3)) * scale, b)


def test_a_determinant_survives_pivots_whose_product_overflows():
    assert assert_agree("det", np.diag([1e130] * 3 + [1e-130] * 3)) == pytest.approx(1)


def ill_conditioned(n, dtype):
    """Graded singular values, Hilbert's matrix, the worst growth, and tiny first pivots."""
    for seed, exponent in enumerate([2, 4, 6, 8, 9, 10, 12, 14] * 4):
        left, right = (np.linalg.qr(random(dtype, "C", n, n, seed=seed + s))[0] for s in (0, 99))
        yield (left * np.logspace(0, -exponent, n)) @ right
    yield 1 / (1 + np.add.outer(np.arange(n), np.arange(n)))
    yield np.eye(n) - np.tri(n, k=-1) + np.eye(n)[-1] * (np.arange(n) < n - 1)[:, None]
    yield np.eye(n)[::-1] + 1e-18 * np.eye(n)
    yield random(dtype, "C", n, n) * np.logspace(-8, 8, n)[:, None]


def backward_error(a, x, b):
    a, x, b = (each.astype(np.clongdouble) for each in (a, x, b))
    residual, size = np.abs(a @ x - b).max(0), np.abs(a).sum(1).max() * np.abs(x).max(0)
    return float((residual / (size + np.abs(b).max(0))).max())


@pytest.mark.parametrize(("dtype", "layout"), _QUICK)
@pytest.mark.parametrize("name", ["solve", "inv", "cholesky"])
def test_the_backward_error_is_lapacks(name, dtype, layout):
    def error(a, b, x):
        if name == "cholesky":
            return backward_error(x, x.conj().T, a)
        return backward_error(a, x, b if name == "solve" else np.eye(len(a)))

    for n in SIZES[:4]:
        errors, b = [], random(dtype, layout, n, 2) if name == "solve" else 0
        for a in ill_conditioned(n, dtype):
            a = laid_out((a @ a.conj().T if name == "cholesky" else a).astype(dtype), layout)
            found = outcomes(name, a, b)
            if any(isinstance(each, tuple) for each in found):
                assert found[0] == found[1] == found[2]
            else:
                errors.append([error(a, b, x) for x in found])
        lapacks, *ours = np.max(errors, axis=0)
        assert max(ours) <= max(2 * lapacks, 2 * np.finfo(dtype).eps)


def test_without_reassociation_the_bits_are_numbas():
    a, b = random("f8", "C", 5, 5), random("f8", "C", 5, 5, seed=1)
    for name in "matmul", "det":
        expected, *ours = outcomes(name, a, b, frozenset({"contract"}))
        np.testing.assert_equal(ours, [expected] * 2)
        sites = nballoc.explain(compiled(name, frozenset({"contract"}))[1], a, b, 2).sites
        assert any("`fastmath=True` would remove the call" in site.reason for site in sites)


def kalman(observed, f, h):
    x, p = np.zeros(len(f)), np.eye(len(f))
    for z in observed:
        x, p = f @ x, f @ p @ f.T + np.eye(len(f))
        gain = p @ h.T @ np.linalg.inv(h @ p @ h.T + np.eye(len(h)))
        x, p = x + gain @ (z - h @ x), p - gain @ h @ p
    return x[0] + p[0, 0]


def test_sizes_that_a_loop_carries_become_constants():
    arguments = random("f8", "C", 30, 2), np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4)
    function = nballoc.njit(fastmath={"reassoc"})(kalman)
    assert function(*arguments) == pytest.approx(kalman(*arguments))
    reasons = [site.reason for site in nballoc.explain(function, *arguments).sites]
    assert all("registers" in each or "never made" in each for each in reasons)


def test_literal_sizes_need_no_heap():
    @nballoc.njit(fastmath={"reassoc"}, no_heap=True)
    def corner(t):
        a = np.array([[1.0, t], [2.0, 4.0]])
        return (np.linalg.inv(a) @ a)[0, 0]

    assert corner(1.0) == corner(2 + 2.0**-40) == 1
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        corner(2.0)


def test_a_recursive_function_and_a_plain_caller_get_the_general_routine():
    @nballoc.njit("f8(f8[::1], i8)", fastmath={"reassoc"})
    def nested(x, depth):
        return x @ x + (nested(x, depth - 1) if depth else 0.0)

    assert numba.njit(lambda x: nested(x, 1000))(np.ones(3)) == 3003
