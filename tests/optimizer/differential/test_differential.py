"""Only speed changes: generated programs do the same under `numba.njit` and `nballoc.njit`.

`--programs N` says how many to run, `--long` runs 500, and `--seed N` runs others.
"""

import pytest

from nballoc.optimizer.analysis.usage import Usage
from tests.optimizer.differential import objects
from tests.optimizer.differential.arguments import calls
from tests.optimizer.differential.comparison import Pair
from tests.optimizer.differential.programs import generate

pytestmark = pytest.mark.slow
_PROGRAMS_IF_LONG = 500


def pytest_generate_tests(metafunc):
    option = metafunc.config.getoption
    first = option("--seed") * _PROGRAMS_IF_LONG
    count = _PROGRAMS_IF_LONG if option("--long") else option("--programs")
    if "number" in metafunc.fixturenames:
        metafunc.parametrize("number", range(first, first + count))


def compare(number):
    program = generate(number)
    print(program.source)  # pytest shows it after any failure, one in compiling included
    pair = Pair(program.source)
    for call in calls(program, number):
        if not pair.numba_compiles(call):
            pytest.skip("Numba itself cannot compile this program")
        pair.check(call)


def test_a_generated_program_behaves_as_under_numba(number, poison):
    """Poison keeps arrays out of registers, so every fourth program is compiled as a user's is."""
    if number % 4 != 3:
        poison()
    compare(number)


def test_a_program_with_objects_behaves_as_under_numba_and_leaks_nothing(number, poison):
    if number % 2:
        poison()
    print(source := objects.source_of(number))
    pair = Pair(source)
    for call in objects.calls():
        if not pair.numba_compiles(call):
            pytest.skip("Numba itself cannot compile this program")
        pair.check(call, may_leak=False)


def test_it_catches_an_analysis_that_looks_only_at_references(poison, monkeypatch):
    """Such a one takes an array for dead on a raising path that drops nothing, as plain code's."""
    poison()
    monkeypatch.setattr("nballoc.optimizer.objects.errors.release", lambda *_: None)
    monkeypatch.setattr(Usage, "_add_holders", lambda *_: None)
    with pytest.raises(AssertionError, match="bits: Numba has"):
        compare(467)
