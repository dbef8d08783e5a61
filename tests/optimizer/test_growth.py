"""The code that is compiled must not multiply with the levels of calls."""

import numba
import numpy as np
import pytest

import nballoc
from benchmarks.growing_programs import define
from tests.optimizer.support import counting

pytestmark = pytest.mark.slow


def code_of(jit, name, size):
    function = define(jit, name, size)
    return function, function(np.ones(3)), function.inspect_llvm(function.signatures[0])


def test_a_chain_of_helpers_makes_one_array_and_no_compile_unit():
    function, result, code = code_of(nballoc.njit, "depth", 6)
    assert result.tolist() == [7.0] * 3
    assert "DICompileUnit" not in code
    with counting() as counts:
        function(result)
    assert counts.made == 2  # the argument's and the result's


def test_a_shared_helper_is_not_copied_at_every_level():
    (_, expected, plain), (_, result, code) = (
        code_of(jit, "diamonds", 4) for jit in (numba.njit, nballoc.njit)
    )
    assert np.array_equal(result, expected)
    assert code.count("\n") <= 1.5 * plain.count("\n")


def test_more_arrays_in_use_than_a_word_has_bits():
    lines = "".join(f" a{i} = np.full(n, {i})\n" for i in range(70))
    result = " + ".join(f"a{i}[-1]" for i in range(70))
    exec(f"def f(n):\n{lines} return {result}", scope := {"np": np})
    assert nballoc.njit(scope["f"])(10_000) == sum(range(70))
