import sys

import numpy as np
import pytest

import nballoc
from nballoc import Allocator, Buffer, BufferKind, Lifetimes, Plan
from nballoc.cli.main import main
from tests.support import NO_SUCH_FILE

pytestmark = pytest.mark.slow

pyplot = pytest.importorskip("matplotlib.pyplot")

LIFETIMES = Lifetimes([0, 1, 2], [2, 4, 4], [256, 256, 512], ids="abc")


@pytest.fixture(autouse=True)
def _draw_every_figure():
    pyplot.switch_backend("agg")
    yield
    for number in pyplot.get_fignums():
        pyplot.figure(number).canvas.draw()
    pyplot.close("all")


@pytest.fixture
def trace(tmp_path):
    LIFETIMES.to_csv(tmp_path / "trace.csv")
    return str(tmp_path / "trace.csv")


def rectangles(ax):
    paths = [path for each in ax.collections for path in each.get_paths()]
    return sorted(path.get_extents().bounds for path in paths)


def legend(ax):
    return [each.get_text() for each in ax.get_legend().get_texts()]


def lower_bound(ax):
    (line,) = (each for each in ax.lines if each.get_label().startswith("lower bound"))
    return line.get_ydata()[0]


def test_an_allocator_in_each_state(any_allocator):
    ax = pyplot.subplots()[1]
    assert any_allocator.plot(ax=ax) is ax
    assert len(pyplot.get_fignums()) == 1
    array = any_allocator.empty(1024, np.uint8)
    assert legend(any_allocator.plot())[0] == "temp 1 KiB"
    del array
    any_allocator.close()
    assert any_allocator.plot().texts[0].get_text() == "Closed."


def test_a_map_of_many_blocks_is_summed_up():
    allocator = Allocator(step=2**20)
    for piece in [allocator.alloc(256) for _ in range(4096)][::2]:
        allocator.free(piece)
    ax = allocator.plot()
    assert legend(ax) == ["temp 512 KiB", "gap 512 KiB"]
    assert [round(height, 2) for *_, height in rectangles(ax)] == [0.43] * 1024


def test_live_bytes():
    ax = LIFETIMES.plot()
    assert ax.lines[1].get_xydata().tolist() == [[0, 256], [1, 512], [2, 768], [4, 0]]
    assert lower_bound(ax) == 768


def test_a_replay_has_a_rectangle_for_each_buffer():
    ax = nballoc.replay(LIFETIMES, Allocator()).plot()
    assert rectangles(ax) == [(0, 0, 2, 256), (1, 256, 3, 256), (2, 512, 2, 512)]
    assert legend(ax) == ["lower bound 768 B", "peak 1 KiB"]
    assert [each.get_text() for each in ax.texts] == ["a", "b", "c"]


def test_ticks_follow_a_zoom():
    ax = nballoc.plan(LIFETIMES).plot()
    ax.set_ylim(100, 200)
    assert ax.get_yticks().tolist() == [128, 160, 192]


def test_a_shared_axis_keeps_the_taller_picture():
    left, right = pyplot.subplots(1, 2, sharey=True)[1]
    nballoc.replay(LIFETIMES, Allocator()).plot(left)
    nballoc.plan(LIFETIMES).plot(right)
    assert left.get_ylim() == (0, 1024 * 1.06)


def test_an_assignment():
    buffers = [Buffer("x", 128, 0, 1, kind=BufferKind.PARAMETER), Buffer("t", 64, 1, 2)]
    ax = nballoc.assign_buffers(buffers).plot()
    assert rectangles(ax) == [(0, 0, 2, 128), (1, 128, 1, 64)]
    assert (lower_bound(ax), legend(ax)[2:]) == (192, ["temp", "parameter"])


def test_small_buffers_among_many_become_an_image():
    lower = np.arange(100_000)
    plan = Plan(Lifetimes(lower, lower + 1, 64), np.zeros_like(lower), 128, False)
    ax = plan.plot()
    assert len(rectangles(ax)) == 3000
    opacity = ax.images[0].get_array()[:, 450, 3]
    assert (opacity[:200].max(), opacity[220:].min()) == (0, 217)


def test_empty_tables():
    empty = Lifetimes([], [], [])
    replay = nballoc.replay(empty, Allocator())
    for thing in empty, nballoc.plan(empty), replay, nballoc.assign_buffers([]):
        assert lower_bound(thing.plot()) == 0


def test_late_times_are_counted_from_the_first():
    ax = Lifetimes([2**62], [2**62 + 5], [8]).plot()
    assert (ax.get_xlim(), ax.get_xlabel()) == ((0, 5), f"time since {2**62}")


def test_dollars_do_not_start_mathtext():
    name = r"$\nonsense^$"
    assert Allocator(name=name).plot().get_title() == f"Allocator {name}"
    assert nballoc.plan(Lifetimes([0], [1], [8], ids=[name])).plot().texts[0].get_text() == name


def test_ax_must_be_an_axes():
    with pytest.raises(TypeError, match="ax must be a Matplotlib Axes, not str"):
        LIFETIMES.plot("out.png")


@pytest.mark.parametrize("command", ["plan", "replay"])
@pytest.mark.parametrize(("name", "start"), [("a.PNG", b"\x89PNG"), ("a.svg", b"<?xml")])
def test_commands_write_a_plot(command, name, start, trace, tmp_path):
    assert main([command, trace, "--plot", str(tmp_path / name)]) == 0
    assert (tmp_path / name).read_bytes().startswith(start)


@pytest.mark.parametrize("command", ["plan", "replay"])
def test_commands_refuse_before_they_read(command, tmp_path, capsys, monkeypatch):
    def complaint(name):
        assert main([command, "missing.csv", "--plot", str(tmp_path / name)]) == 2
        return capsys.readouterr().err

    assert "must end in one of" in complaint("a.txt")
    assert f"nowhere: {NO_SUCH_FILE}" in complaint("nowhere/a.png")
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    assert "pip install 'nballoc[plot]'" in complaint("a.png")


def test_a_missing_extra_gives_the_install_command(pool, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    for thing in pool, LIFETIMES, nballoc.assign_buffers([]):
        with pytest.raises(ImportError, match=r"pip install 'nballoc\[plot\]'"):
            thing.plot()
