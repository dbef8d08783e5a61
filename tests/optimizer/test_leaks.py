"""However an optimized function or generator ends, it leaves no block behind."""

import gc
import sys
import tracemalloc
from contextlib import suppress

import numba
import numpy as np
import pytest
from numba.typed import List

import nballoc
from tests.optimizer.differential.classes import Body, refuse
from tests.optimizer.support import counting

pytestmark = pytest.mark.slow


def leaked(call):
    """The blocks that a second call leaves."""
    for _ in range(2):
        with counting() as counts:
            with suppress(ValueError, IndexError, KeyError):
                call()
            gc.collect()
    assert counts.made
    return counts.made - counts.freed


def test_older_garbage_does_not_enter_a_count():
    cycle = [numba.njit(lambda: np.ones(3))()]
    cycle.append(cycle)
    del cycle
    with counting() as counts:
        _enough_to_start_collections = [[] for _ in range(500_000)]
    assert counts.freed == 0


def gathering(a):
    result, rows, typed, table = a * 2, [a + 1], List([a + 2]), {"first": a + 3}
    text, unique, body = "item " + str(len(a)), {1, len(a)}, Body(a + 4, 0)
    if a[0] > 0:
        raise ValueError(text, rows[0])
    return result, rows, typed, table, text, unique, body


def in_numbas_code(a):
    table, rows = {1: a * 2}, [a.copy()]
    rows.append(table[len(a)])
    return rows


def in_a_plain_helper(a):
    rows = [a * 2]
    return refuse(rows[0], True), rows


def in_a_constructor(a):
    return Body(a * 2, -1)


def caught(a):
    body, rows = Body(a * 2, 0), [a]
    for step in range(5):
        try:
            rows.append(a[1:] * step + body.check(step % 2 == 0))
            rows.append(a[2:] * step + a)
        except Exception:
            rows.append(a * 3)
    return rows


@pytest.mark.parametrize(
    "function", [gathering, in_numbas_code, in_a_plain_helper, in_a_constructor, caught]
)
def test_an_error_leaks_nothing(function):
    optimized = nballoc.njit(function)
    assert leaked(lambda: optimized(np.ones(5))) == 0


def test_an_exception_with_arguments_leaves_no_python_object():
    @nballoc.njit
    def complain(number):
        raise ValueError("x" * number)

    def calls():
        for _ in range(100):
            with pytest.raises(ValueError, match="xxx"):
                complain(10_000)
        gc.collect()

    calls()
    tracemalloc.start()
    calls()
    left = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert left < 20_000


def test_an_argument_has_its_count_after_an_error():
    optimized, array = nballoc.njit(gathering), np.ones(3)
    before = sys.getrefcount(array)
    with suppress(ValueError):
        optimized(array)
    assert sys.getrefcount(array) == before


@nballoc.njit
def windows(a, bad):
    padded = np.concatenate((a, a))
    for start in range(len(a)):
        if start == bad:
            raise ValueError("bad")
        yield padded[start : start + 2].copy()


@nballoc.njit
def same(count):
    state = np.zeros(3)
    for _ in range(count):
        yield state


@numba.njit
def plain_items(a):
    for each in range(len(a)):
        yield a[each:] * 2


@nballoc.njit
def first_of_each(a):
    total = 0.0
    for window in windows(a * 2, -1):
        total += window[0]
        break
    for rest in plain_items(a * 3):
        total += rest[0]
    return total


@pytest.mark.parametrize(
    "call",
    [
        lambda: windows(np.ones(4), -1),
        lambda: next(windows(np.ones(4), -1)),
        lambda: list(windows(np.ones(4), -1)),
        lambda: list(windows(np.ones(4), 2)),
        lambda: first_of_each(np.ones(4)),
    ],
    ids=["unstarted", "abandoned", "exhausted", "raising", "compiled"],
)
def test_a_generator_leaks_nothing(call):
    assert leaked(call) == 0


def test_a_generator_may_give_python_one_array_many_times():
    arrays = list(same(50))
    arrays[0][:] = 7
    del arrays[1:-1]
    others = [np.ones(3) for _ in range(50)]
    assert arrays[-1].tolist() == [7, 7, 7] != others[0].tolist()
    assert leaked(lambda: list(same(50))) == 0


def test_a_generator_that_has_raised_is_finished_if_it_holds_references():
    generator = windows(np.ones(4), 1)
    next(generator)
    with pytest.raises(ValueError, match="bad"):
        next(generator)
    assert list(generator) == []
