import itertools

import numpy as np
import pytest

from nballoc import Lifetimes
from nballoc.planning.arrays import order_by, stable_order
from nballoc.planning.events import live_bytes


def test_lower_bound_is_half_open():
    assert Lifetimes([0, 2, 3, 3], [3, 5, 4, 3], [10, 1, 7, 99]).lower_bound == 11
    assert Lifetimes([], [], []).lower_bound == 0


@pytest.mark.parametrize("span", [0, 5, 2**40, 2**63 - 1])
def test_live_bytes_agree_with_brute_force(span):
    rng = np.random.default_rng(0)
    clock = np.append(rng.integers(~span, span, 40, endpoint=True), [~span, span, 0, 1, 2])
    lower, upper = np.sort(rng.choice(clock, (2, 100)), axis=0)
    size = rng.integers(0, 4, 100)
    times, live = live_bytes(lower, upper, size)
    for time in {*lower, *upper}:
        step = np.searchsorted(times, time, "right") - 1
        assert live[step] == size[(lower <= time) & (time < upper)].sum()
    assert stable_order(lower).tolist() == np.argsort(lower, kind="stable").tolist()


@pytest.mark.parametrize(
    "size",
    [[1.5], ["8"], [True], [1, 2], [2**70], np.array([2**63], np.uint64), np.array([8], "m8[ns]")],
)
def test_bad_columns(size):
    with pytest.raises((TypeError, ValueError), match="size") as caught:
        Lifetimes([0], [1], size)
    assert caught.type in (TypeError, ValueError)


def test_columns_take_any_exact_integers():
    assert Lifetimes([0, 0.0], 1, np.array([np.int8(3), 4], object)).size.tolist() == [3, 4]
    with pytest.raises(ValueError, match="too large to hold exactly"):
        Lifetimes([0.0, 2**53 + 1], 2**60, 1)


@pytest.mark.parametrize("name", ["lower", "upper", "size", "alignment", "offset", "lower_bound"])
def test_nothing_that_kernels_trust_can_be_replaced(name):
    with pytest.raises(AttributeError):
        setattr(Lifetimes([0], 1, 1), name, np.zeros(9, np.int8))


def test_clashing_pins_agree_with_brute_force():
    rng = np.random.default_rng(0)
    for _ in range(500):
        lower, length, size, offset = rng.integers(0, [[8], [4], [4], [12]], (4, 6))
        cells = [
            cell
            for a, n, s, o in zip(lower, length, size, offset, strict=True)
            for cell in itertools.product(range(a, a + n), range(o, o + s))
        ]
        try:
            Lifetimes(lower, lower + length, size, offset=offset)
        except ValueError:
            assert len(set(cells)) < len(cells)
        else:
            assert len(set(cells)) == len(cells)


@pytest.mark.parametrize("count", [0, 1, 2, 500])
def test_an_order_by_several_keys(count):
    keys = np.random.default_rng(0).integers(-4, 4, (3, count)) * [[1], [2**60], [3]]
    assert order_by(*keys).tolist() == np.lexsort(keys[::-1]).tolist()
