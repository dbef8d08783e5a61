"""Only speed changes: generated programs do the same under `numba.njit` and `nballoc.njit`.

`--long` runs many more programs, and `--seed N` runs others.
"""

import pytest

from tests.optimizer.differential.arguments import calls
from tests.optimizer.differential.comparison import Pair
from tests.optimizer.differential.programs import generate

_PROGRAMS, _PROGRAMS_IF_LONG = 7, 500


def pytest_generate_tests(metafunc):
    option = metafunc.config.getoption
    first = option("--seed") * _PROGRAMS_IF_LONG
    count = _PROGRAMS_IF_LONG if option("--long") else _PROGRAMS
    metafunc.parametrize("number", range(first, first + count))


@pytest.mark.slow
def test_a_generated_program_behaves_as_under_numba(number):
    program = generate(number)
    print(program.source)  # pytest shows it after any failure, one in compiling included
    pair = Pair(program.source)
    for call in calls(program, number):
        if not pair.numba_compiles(call):
            pytest.skip("Numba itself cannot compile this program")
        pair.check(call)
