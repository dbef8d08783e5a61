import numpy as np
import pytest

from nballoc import InfeasibleError, Lifetimes, plan
from tests.planning.problems import perfect_packing, random_table
from tests.support import MIB, data_path


def fits_by_brute_force(rows, capacity, placed=()):
    """Try every offset for every buffer."""
    if not rows:
        return True
    lower, upper, size, alignment, pin = rows[0]
    for offset in range(0, capacity - size + 1, alignment):
        clashes = (
            max(lower, a) < min(upper, b) and max(offset, o) < min(offset + size, o + s)
            for a, b, s, o in placed
        )
        is_free = pin in (-1, offset) and not any(clashes)
        if is_free and fits_by_brute_force(
            rows[1:], capacity, (*placed, (lower, upper, size, offset))
        ):
            return True
    return False


def small_problem(rng):
    while True:
        count, scale = rng.integers(2, 8), rng.choice([1, 1, 2])
        lower, size = rng.integers(0, 5, count), rng.integers(0, 4, count) * scale + rng.integers(2)
        alignment = rng.choice([[1], [1, 2, 3, 4], [2], [2, 4]][rng.integers(4)], count)
        pins = np.where(
            rng.random(count) < rng.choice([0, 0.3]), rng.integers(0, 4, count) * alignment, -1
        )
        try:
            return Lifetimes(
                lower, lower + rng.integers(0, 4, count), size, alignment=alignment, offset=pins
            )
        except ValueError:  # the pins clash
            continue


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_the_search_agrees_with_brute_force(seed):
    rng, above_the_bound = np.random.default_rng(seed), 0
    for _ in range(1000):
        table = small_problem(rng)
        best = plan(table, timeout=60)
        best.validate()
        assert best.optimal
        assert plan(table, capacity=best.peak, timeout=60).peak == best.peak
        if best.peak > table.lower_bound:
            above_the_bound += 1
            rows = np.c_[
                table.lower, table.upper, table.size, table.alignment, table.offset
            ].tolist()
            assert not fits_by_brute_force(
                sorted(rows, key=lambda r: (r[4] < 0, -r[2])), best.peak - 1
            )
            with pytest.raises(InfeasibleError):
                plan(table, capacity=best.peak - 1, timeout=60)
    assert above_the_bound > 100


def test_the_search_finds_perfect_packings_that_greedy_misses():
    tables = [perfect_packing(seed) for seed in range(40)]
    assert sum(not plan(table, timeout=0).optimal for table in tables) > 5
    for table in tables:
        result = plan(table, timeout=60)
        result.validate()
        assert (result.peak, result.optimal) == (64, True)


@pytest.mark.parametrize("time", [-5, 10**6])
def test_a_small_stretch_that_cannot_fit_is_found_beside_a_hard_one(time):
    hard = random_table(2000, 1)
    lower, upper = [*hard.lower, time, time], [*hard.upper, time + 1, time + 1]
    size, offset = [*hard.size, 1, hard.lower_bound - 1], [-1] * len(hard) + [5, -1]
    with pytest.raises(InfeasibleError):
        plan(Lifetimes(lower, upper, size, offset=offset), capacity=hard.lower_bound, timeout=20)


def always_full(seed, steps=14, height=24):
    """At each step two buffers die, and new ones take up exactly their bytes."""
    rng, live, rows, free = np.random.default_rng(seed), [], [], height
    for time in range(steps):
        while free:
            live.append((time, min(free, rng.integers(2, 9))))
            free -= live[-1][1]
        for _ in range(2):
            lower, size = live.pop(rng.integers(len(live)))
            rows.append((lower, time + 1, size))
            free += size
    return rows + [(lower, steps + 1, size) for lower, size in live]


def test_buffers_that_are_always_live_do_not_hinder_a_proof():
    rows = always_full(1) + [(0, 15, size) for size in range(1, 31)]
    result = plan(Lifetimes(*np.transpose(rows)), timeout=20)
    assert (result.peak, result.optimal) == (result.lower_bound + 1, True)


def test_a_short_trail_loses_proofs_but_no_validity(monkeypatch):
    monkeypatch.setattr("nballoc.planning.packing.search._LONGEST_TRAIL", 1)
    for seed in range(10):
        result = plan(perfect_packing(seed), timeout=0.05)
        result.validate()
        assert result.optimal == (result.peak == 64)


def plain_greedy(table, key, tightest):
    placed = []
    for row in np.argsort(-key, kind="stable"):
        lower, upper, size = table.lower[row], table.upper[row], table.size[row]
        holes, low = [], 0
        for start, end in sorted((o, e) for a, b, o, e in placed if a < upper and lower < b):
            holes += [(tightest * (start - low), low)] if start - low >= size else []
            low = max(low, end)
        offset = min(holes)[1] if holes else low
        placed.append((lower, upper, offset, offset + size))
    return max(end for *_, end in placed)


def test_the_portfolio_is_never_worse_than_plain_greedy():
    for seed in range(20):
        table = random_table(80, seed)
        result = plan(table, timeout=0)
        result.validate()
        keys = table.size, table.upper - table.lower
        assert result.peak <= min(plain_greedy(table, key, fit) for key in keys for fit in (0, 1))


@pytest.mark.parametrize("name", [*"ABCDEFGHJK", pytest.param("I", marks=pytest.mark.slow)])
def test_the_challenging_problems_fit(name):
    table = Lifetimes.read_csv(data_path(f"planning/challenging/{name}.1048576.csv"))
    result = plan(table, capacity=MIB, timeout=120)
    result.validate()
    assert result.peak <= MIB
