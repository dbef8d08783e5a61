import dataclasses
import os
import signal
import threading

import numpy as np
import pytest

from nballoc import InfeasibleError, Lifetimes, PlanTimeoutError, plan
from nballoc.cli.main import main

from .support import MIB, data_path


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


def perfect_packing(seed, count=60, height=64):
    """Drop buffers onto the lowest stretch of a skyline until a rectangle is full."""
    rng, skyline, rows = np.random.default_rng(seed), np.zeros(count // 3, int), []
    while (level := skyline.min()) < height:
        lower = upper = skyline.argmin()
        while (
            upper < len(skyline)
            and skyline[upper] == level
            and (upper == lower or rng.random() < 0.85)
        ):
            upper += 1
        rows.append((lower, upper, min(rng.integers(1, height // 4), height - level)))
        skyline[lower:upper] += rows[-1][2]
    return Lifetimes(*rng.permutation(rows).T)


def test_the_search_finds_perfect_packings_that_greedy_misses():
    tables = [perfect_packing(seed) for seed in range(40)]
    assert sum(not plan(table, timeout=0).optimal for table in tables) > 5
    for table in tables:
        result = plan(table, timeout=60)
        result.validate()
        assert (result.peak, result.optimal) == (64, True)


def test_a_short_trail_loses_proofs_but_no_validity(monkeypatch):
    monkeypatch.setattr("nballoc.planning.packing.search._LONGEST_TRAIL", 1)
    for seed in range(10):
        result = plan(perfect_packing(seed), timeout=0.05)
        result.validate()
        assert result.optimal == (result.peak == 64)


def random_table(count, seed=0):
    rng = np.random.default_rng(seed)
    lower = rng.integers(0, count, count)
    return Lifetimes(
        lower, lower + rng.integers(1, count // 4, count), rng.integers(1, 10**6, count)
    )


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


def test_one_seed_gives_one_plan():
    table = next(t for t in map(perfect_packing, range(99)) if not plan(t, timeout=0).optimal)
    first, second = (plan(table, timeout=timeout, seed=3).offsets for timeout in (50, 99))
    assert first.tolist() == second.tolist()


def test_a_timeout_returns_the_best_or_says_so():
    table = random_table(3000)
    assert not plan(table, timeout=0.05).optimal
    with pytest.raises(PlanTimeoutError, match="the best needs"):
        plan(table, capacity=table.lower_bound, timeout=0.05)


def test_ctrl_c_ends_an_endless_search():
    plan(perfect_packing(0))
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # it may be ignored
    try:
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            plan(random_table(3000), timeout=float("inf"))
    finally:
        signal.signal(signal.SIGINT, earlier)


def test_extreme_values():
    assert (plan(Lifetimes([], [], [])).peak, plan(Lifetimes([], [], [])).optimal) == (0, True)
    table = Lifetimes(
        [-(2**63), 0, 5], [2**63 - 1, 9, 7], [2**59, 2**59 + 1, 3], alignment=[1, 2**40, 7]
    )
    result = plan(table, timeout=60)
    result.validate()
    assert (result.peak, result.optimal) == (2**60 + 6, True)


@pytest.mark.parametrize(
    "options",
    [
        {"timeout": -1},
        {"timeout": float("nan")},
        {"timeout": None},
        {"capacity": -1},
        {"seed": 1.5},
    ],
)
def test_bad_options(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        plan(Lifetimes([0], 1, 1), **options)


@pytest.mark.parametrize(
    ("offsets", "fault"),
    [([0, 2], "overlap"), ([0, 5], "not aligned"), ([4, 0], "pinned"), ([0, 8], "above the peak")],
)
def test_validate_names_the_fault(offsets, fault):
    result = plan(Lifetimes([0, 0], 1, 4, alignment=2, offset=[0, -1]))
    with pytest.raises(ValueError, match=fault):
        dataclasses.replace(result, offsets=np.array(offsets)).validate()


def test_gaps_allow_no_verdict(tmp_path):
    (tmp_path / "in.csv").write_text("id,lower,upper,size,gaps\na,0,9,4,2-5\nb,3,4,4,\n")
    with pytest.warns(UserWarning, match="gaps"):
        table = Lifetimes.read_csv(tmp_path / "in.csv")
    assert (plan(table).peak, plan(table).optimal) == (8, False)
    with pytest.raises(PlanTimeoutError, match="gaps"):
        plan(table, capacity=4)


def test_the_plan_command(tmp_path, capsys, monkeypatch):
    source, output = str(tmp_path / "in.csv"), tmp_path / "out.csv"
    Lifetimes([0, 1], [3, 2], [8, 4], ids="ab").to_csv(source)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert main(["plan", source, "-o", str(output)]) == 0
    shown = capsys.readouterr()
    assert "planning" in shown.err
    assert "peak 12 bytes (12 B) lower bound 12 bytes (12 B) optimal yes" in " ".join(
        shown.out.split()
    )
    assert output.read_text() == "id,lower,upper,size,offset\na,0,3,8,0\nb,1,2,4,8\n"
    assert main(["plan", source, "--capacity", "11"]) == 1
    assert main(["plan", source, "--capacity", "lots"]) == 2
    assert main(["plan", source, "-o", str(tmp_path / "no/out.csv")]) == 2


def test_the_plan_command_reads_onnx(tmp_path, capsys):
    onnx = pytest.importorskip("onnx")
    text = '<ir_version: 8, opset_import: ["": 17]> '
    text += "g (float[N] x) => (float[N] y) {t = Relu(x) y = Neg(t)}"
    onnx.save(onnx.parser.parse_model(text), path := str(tmp_path / "model.onnx"))
    assert main(["plan", path]) == 2
    assert "--dim" in capsys.readouterr().err
    assert main(["plan", path, "--dim", "N=10"]) == 0
    assert "80 bytes" in capsys.readouterr().out


@pytest.mark.parametrize("name", "ABCDEFGHIJK")
def test_the_challenging_problems_fit(name):
    table = Lifetimes.read_csv(data_path(f"planning/challenging/{name}.1048576.csv"))
    result = plan(table, capacity=MIB, timeout=120)
    result.validate()
    assert result.peak <= MIB
