"""Programs that once behaved otherwise than under Numba."""

import numpy as np
import pytest

from tests.optimizer.differential.comparison import Pair

pytestmark = pytest.mark.slow


def _numbers(count, dtype=np.float64):
    return np.random.default_rng(0).random(count).astype(dtype)


@pytest.mark.parametrize(("declared", "dtype"), [("int64", np.float64), ("float64", np.float32)])
def test_a_sum_is_cast_to_its_variable_only_at_the_end(declared, dtype):
    source = f"""
@jit(locals={{"s": numba.{declared}}})
def main(a):
    s = np.sum(a * a)
    return s
"""
    Pair(source).check(lambda: (_numbers(400, dtype),))


def test_constants_in_an_array_do_not_change_how_a_power_is_rounded():
    source = """
@jit
def main(a):
    out = np.empty((len(a), 3))
    for i in range(len(a)):
        out[i] = np.array([a[i], a[i], 10.0]) ** np.array([0.5, -1.0, a[i]])
    return out
"""
    Pair(source).check(lambda: (_numbers(20_000) * 9,))


def test_an_error_in_a_fused_reduction_does_not_leak_the_operands():
    source = """
@jit
def main(n):
    items = [np.ones(n), np.ones(n), np.ones(n)]
    a, b, c = items[0], items[1], items[2]
    return np.min(a + b + c)
"""
    Pair(source).check(lambda: (0,))


def test_an_assignment_to_a_bare_ellipsis_is_optimized():
    """Numba 0.61 can assign to `m[...]`, but cannot read it."""
    source = """
@jit
def main(m):
    m[...] = m * 2
"""
    Pair(source).check(lambda: (np.ones((2, 20)),))
