"""A function that the optimizer has changed for one caller must never serve another."""

import numba
import numpy as np
import pytest

import nballoc

pytestmark = pytest.mark.slow


def test_a_plain_caller_gets_the_plain_helper(monkeypatch):
    monkeypatch.setattr("nballoc.optimizer.rewriting.inlining._BUDGET_IF_IT_ALLOCATES", 0)

    @numba.njit
    def helper(a, scale):
        b = np.sort(a * scale)
        return np.sum(np.cumsum(b)) + np.median(b)

    a = np.arange(9.0)
    assert nballoc.njit(lambda a: helper(a, 2.0) + helper(-a, 2.0))(a) == helper(a, 2) + helper(
        -a, 2
    )
    assert numba.njit(lambda a, s: helper(a, s) + helper(a, 2 * s))(a, 3.0) == 9 * helper(a, 1)
