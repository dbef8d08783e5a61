"""Under `fastmath`, loops compute `exp` themselves."""

import numpy as np
import pytest

import nballoc


@nballoc.njit(fastmath=True)
def exponentials(values):
    return np.exp(values * values.dtype.type(1))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_it_is_within_two_units_in_the_last_place_over_the_whole_range(dtype):
    reach = 1.1 * -np.log(np.finfo(dtype).smallest_subnormal)
    random = np.random.default_rng(0)
    values = np.concatenate([random.uniform(-each, each, 200_000) for each in (1e-3, 2, reach)])
    values = np.append(values, [0, 1e30, -1e30, np.inf, -np.inf]).astype(dtype)
    with np.errstate(over="ignore"):
        expected = np.exp(values.astype(np.longdouble)).astype(dtype)
    np.testing.assert_array_max_ulp(exponentials(values), expected, 2)
    assert np.isnan(exponentials(np.full(40, np.nan, dtype))).all()
    assert "llvm.exp." not in exponentials.inspect_llvm(exponentials.signatures[-1])
