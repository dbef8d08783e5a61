import pytest

from nballoc import AllocationError, Allocator, Arena, Lifetimes, Pool, replay, use
from nballoc.cli.main import main
from nballoc.planning.replay import boundless_allocator
from tests.planning.problems import random_table
from tests.support import MIB, data_path, python

TRACES = {
    "android_systemui.csv.gz": (23_275_520, 5_429_375_102_720),
    "pandas_groupby.csv": (51_200_768, 32_006_855_680),
    "scipy_ode.csv": (75_841_536, 242_824_498_432),
    "skimage_denoise.csv": (31_064_576, 11_335_771_648),
    "sklearn_mlp.csv": (5_275_648, 19_783_375_360),
}


def test_frees_come_first_and_rows_keep_their_order():
    lifetimes = Lifetimes([1, 0, 0, 1, 1], [2, 1, 2, 1, 2], [512, 256, 256, 1, 1])
    result = replay(lifetimes, Allocator())
    assert (result.offsets.tolist(), result.peak) == ([512, 0, 256, 0, 0], 1024)


def test_a_failed_replay_leaves_nothing_behind(make):
    allocator = make(limit=1024)
    with pytest.raises(AllocationError):
        replay(Lifetimes([0, 1, 2], 5, 512), allocator)
    assert allocator.stats().allocation_count == 0


def test_its_own_arrays_stay_out_of_a_hooked_allocator():
    lifetimes = Lifetimes([0, 1], 2, 256)
    with use(Allocator()) as allocator:
        assert replay(lifetimes, allocator).offsets.tolist() == [0, 256]


def test_an_arena_is_refused():
    with pytest.raises(TypeError, match="Allocator or a Pool"):
        replay(Lifetimes([0], 1, 1), Arena())


@pytest.mark.parametrize("name", TRACES)
@pytest.mark.slow
def test_real_traces(name):
    lifetimes = Lifetimes.read_csv(data_path(f"traces/{name}"))
    exact, pooled = replay(lifetimes, Allocator()), replay(lifetimes, Pool())
    assert (exact.peak, exact.offsets.sum()) == TRACES[name]
    assert pooled.peak <= 1.35 * pooled.live_peak + 8 * MIB


def test_the_replay_command(tmp_path, capsys):
    path = tmp_path / "trace.csv"
    Lifetimes([0, 0, 1], [1, 2, 2], [256, 256, 512]).to_csv(path)
    assert main(["replay", str(path), "--allocator", "best_fit"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"peak 1024 bytes (1 KiB)", "fragmentation 25.0%"} < set(lines)
    assert main(["replay", str(path), "--allocator", "nope"]) == 2
    assert main(["replay", str(tmp_path / "missing.csv")]) == 2
    errors = capsys.readouterr().err
    assert "known names: best_fit" in errors
    assert "missing.csv: No such file" in errors


@pytest.mark.parametrize("name", ["pool", "good_fit", "best_fit"])
@pytest.mark.parametrize(("count", "size"), [(1, 2**60), (4096, 2**30)])
def test_the_replay_command_needs_no_memory(tmp_path, capsys, name, count, size):
    Lifetimes([0] * count, 1, size).to_csv(path := tmp_path / "trace.csv")
    assert main(["replay", str(path), "--allocator", name]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert f"allocator {name}" in shown
    assert f"live peak {count * size} bytes" in shown


def test_an_allocator_without_memory_places_as_a_real_one():
    table = random_table(300)
    real, boundless = Allocator(), boundless_allocator("best_fit", 256)
    assert replay(table, boundless).offsets.tolist() == replay(table, real).offsets.tolist()


def test_a_bare_memory_error_gets_words(monkeypatch, capsys):
    def run_out(path):
        raise MemoryError

    monkeypatch.setattr(Lifetimes, "read_csv", run_out)
    assert main(["replay", "any.csv"]) == 1
    assert capsys.readouterr().err == "nballoc: out of memory\n"


@pytest.mark.slow
def test_the_demo():
    result = python("-m", "nballoc", "demo")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.count("results agree") == 2
    assert "nballoc.njit" in result.stdout
