import dataclasses
import signal
import threading

import numpy as np
import pytest

from nballoc import Lifetimes, PlanTimeoutError, plan
from nballoc.cli.main import main
from nballoc.planning.packing.problem import Problem
from nballoc.planning.packing.skyline import fill_upwards
from nballoc.planning.packing.solver import portfolio
from nballoc.planning.planner import make_plan
from tests.planning.problems import perfect_packing, random_table


def test_one_seed_gives_one_plan():
    table = next(t for t in map(perfect_packing, range(99)) if not plan(t, timeout=0).optimal)
    first, second = (plan(table, timeout=timeout, seed=3).offsets for timeout in (50, 99))
    assert first.tolist() == second.tolist()


def test_a_timeout_returns_the_best_or_says_so():
    table = random_table(3000)
    assert not plan(table, timeout=0.05).optimal
    with pytest.raises(PlanTimeoutError, match="the best needs"):
        plan(table, capacity=table.lower_bound, timeout=0.05)


@pytest.mark.parametrize("pins", [0, 10, 10_000, 19_999])
def test_the_first_plan_takes_one_slice_of_work_on_any_problem(pins):
    """It is the only step that a timeout cannot cut short."""
    table, rng = random_table(20_000), np.random.default_rng(0)
    alignment = rng.choice([1, 3, 64], len(table))
    offset = np.where(np.arange(len(table)) < pins, np.arange(len(table)) * 192 * 10**4, -1)
    table = Lifetimes(table.lower, table.upper, table.size, alignment=alignment, offset=offset)
    peaks = []
    result = make_plan(table, None, 1e-9, 0, lambda peak, _: peaks.append(peak), greedy_seconds=0)
    result.validate()
    assert peaks == [result.peak]
    assert next(portfolio(Problem(table), lambda: 0)).offsets is not None
    assert pins > 10 or result.peak < 1.2 * result.lower_bound


def test_compiling_does_not_count_against_the_timeout(monkeypatch):
    table = next(t for t in map(perfect_packing, range(99)) if not plan(t, timeout=0).optimal)
    hours = []
    monkeypatch.setattr("time.monotonic", lambda: 3600 * len(hours))
    for name in ("compile_greedy", "compile_search"):
        monkeypatch.setattr(f"nballoc.planning.planner.{name}", lambda: hours.append(1))
    assert plan(table).optimal
    assert len(hours) == 2


def test_long_lifetimes_cost_the_skyline_little_work():
    problem = Problem(random_table(50_000))
    order = problem.by_descending(problem.duration, problem.size)
    assert sum(1 for _ in fill_upwards(problem, order)) < 25


def test_ctrl_c_ends_an_endless_search():
    plan(perfect_packing(0))
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # it may be ignored
    try:
        threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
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


@pytest.mark.parametrize(("first", "share"), [("0", "every buffer"), ("", "1 of 2 buffers")])
def test_the_plan_command_tells_of_pins(tmp_path, capsys, first, share):
    def shown(*options, status=0):
        assert main(["plan", str(path), *options]) == status
        return " ".join("".join(capsys.readouterr()).split())

    path = tmp_path / "dump.csv"
    path.write_text(f"id,lower,upper,size,offset\na,0,1,8,{first}\nb,1,2,8,8\n")
    assert f"pinned {share}, by the offset column; --ignore-pins" in shown()
    assert shown().endswith("lower bound 8 bytes (8 B) optimal only given the pins")
    assert "optimal only given the pins" in repr(plan(Lifetimes.read_csv(path)))
    assert "--ignore-pins" in shown("--capacity", "8", status=1)
    afresh = "buffers 2 peak 8 bytes (8 B) lower bound 8 bytes (8 B) optimal yes"
    assert shown("--ignore-pins") == afresh
    path.write_text("id,lower,upper,size,offset\na,0,1,4,0x0\nb,0,1,4,0x0\n")
    assert shown("--ignore-pins") == afresh


def test_the_plan_command_reads_onnx(tmp_path, capsys):
    onnx = pytest.importorskip("onnx")
    text = '<ir_version: 8, opset_import: ["": 17]> '
    text += "g (float[N] x) => (float[N] y) {t = Relu(x) y = Neg(t)}"
    onnx.save(onnx.parser.parse_model(text), path := str(tmp_path / "model.onnx"))
    assert main(["plan", path]) == 2
    assert "--dim" in capsys.readouterr().err
    assert main(["plan", path, "--dim", "N=10"]) == 0
    assert "80 bytes" in capsys.readouterr().out
