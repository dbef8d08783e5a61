import base64
import io
import re
from xml.etree import ElementTree

import numpy as np
import pytest

import nballoc
from nballoc import Allocator, Buffer, BufferKind, Lifetimes, Plan
from nballoc.display import memory_map, png, timeline
from nballoc.display.map_html import map_html
from nballoc.display.style import CACHED, GAP, byte_ticks
from tests.devices.test_devices import FakeCudaArray
from tests.support import KIB, run_script

HOSTILE = '<script>alert("&")</script>$x^$\n\ud800'
LARGEST_PAGE = 200_000


def parse(thing):
    """Every display is well-formed XML, and small."""
    page = thing._repr_html_().encode()
    assert len(page) < LARGEST_PAGE
    return ElementTree.fromstring(page)


def words(thing):
    return "|".join(each.strip() for each in parse(thing).itertext() if each.strip())


def hovers(thing):
    return [each.text for each in parse(thing).iter("title")]


def test_a_small_allocator_shows_each_block():
    allocator = Allocator(name="model")
    first = allocator.alloc(KIB)
    allocator.constant(np.zeros(64))
    allocator.parameter(np.zeros(32))
    allocator.alloc(0)
    allocator.free(first)
    assert set(hovers(allocator)) == {
        "gap: 1 KiB at offset 0",
        "constant: 512 B at offset 1,024",
        "parameter: 256 B at offset 1,536",
    }
    text = words(allocator)
    assert text.startswith("Allocator|model|used|768 B|size|128 MiB|peak|1.8 KiB|")
    assert text.endswith("The first 1.8 KiB of 128 MiB; the rest is free.")


def test_cached_blocks_show(pool):
    pool.free(pool.alloc(KIB))
    assert "cached: 1 KiB at offset 0" in hovers(pool)


def test_an_arena_shows_the_used_part_of_its_stack(arena):
    arena.empty(KIB, np.uint8)
    assert {"temp: 1 KiB at offset 0", "cached: 63 KiB at offset 1,024"} == set(hovers(arena))


def test_empty_and_closed_allocators(any_allocator):
    assert "used|0 B" in words(any_allocator)
    any_allocator.close()
    assert words(any_allocator).endswith("Closed.")


def test_a_cuda_device_is_not_read():
    allocator = Allocator(device=nballoc.ExternalDevice(FakeCudaArray()))
    assert "holds|float32[10]" in words(allocator.alloc(10, np.float32))
    assert "device|cuda:0" in words(allocator)


def test_many_blocks_are_summed_up(allocator):
    pieces = [allocator.alloc(256 * (1 + n % 3)) for n in range(6000)]
    for piece in pieces[::2]:
        allocator.free(piece)
    assert "temp 1.5 MiB" in words(allocator)
    assert 400 < len(hovers(allocator)) <= 512


def test_cells_hold_the_bytes_of_each_role():
    random = np.random.default_rng(0)
    size = random.integers(0, 40, 3000)
    size[[5, 900, -1]] = 20_000
    role = random.integers(0, GAP + 1, len(size))
    role[-1] = GAP
    filled = np.where(role < CACHED, size // 2, size)
    columns = np.cumsum(size) - size, size, filled, role
    order = random.permutation(len(size))
    memory = memory_map.map_memory(memory_map.Blocks(*(each[order] for each in columns)))
    runs = np.stack([role, np.full_like(role, CACHED)], 1), np.stack([filled, size - filled], 1)
    role_of_byte = np.repeat(runs[0].ravel(), runs[1].ravel())
    assert memory.totals == dict(enumerate(np.bincount(role_of_byte)))
    assert (len(memory.tiles), memory.cell_bytes) == (512, 224)
    for tile in memory.tiles:
        shares = np.bincount(role_of_byte[tile.start : tile.end]) / (tile.end - tile.start)
        assert tile.shares == {role: share for role, share in enumerate(shares) if share}


def test_the_busiest_map_stays_small():
    size = np.random.default_rng(0).integers(2**24, 2**25, 36_000)
    blocks = memory_map.Blocks(np.cumsum(size) - size, size, size, np.arange(len(size)) % (GAP + 1))
    assert len(map_html(memory_map.map_memory(blocks))) < LARGEST_PAGE - 5000


def test_looking_at_a_hooked_pool_does_not_change_it(pool):
    lifetimes = Lifetimes([0, 1], [2, 3], [8, 8])
    things = pool, pool.alloc(100), lifetimes, nballoc.plan(lifetimes, timeout=0)
    with nballoc.use(pool):
        before = pool.stats()
        for thing in things:
            thing._repr_html_()
        assert pool.stats() == before


def test_pieces_in_every_state():
    allocator = Allocator(limit=KIB, name="a")
    piece = allocator.constant(np.zeros((2, 3), np.int16))
    assert words(piece).startswith(
        "MemoryPiece|in a|kind|constant|requested|12 B|size|256 B|offset|0|"
        "holds|int16[2, 3]|access|read-only"
    )
    assert "requested|0 B" in words(allocator.alloc(0))
    assert "requested|1 KiB" in words(allocator.memory())
    assert words(allocator.try_alloc(2 * KIB)).endswith("The null piece.")
    allocator.free(piece)
    assert words(piece).endswith("It has been freed.")
    allocator.close()
    assert words(piece).endswith("Its allocator is closed.")


def test_the_registry_runs_no_factory():
    registry = nballoc.AllocatorRegistry()
    assert words(registry) == "AllocatorRegistry|Empty."
    registry.register("made", 1, Allocator(name="mine"))
    registry.register("lazy", 2, lambda: pytest.fail("the factory ran"))
    assert "|lazy|2|made on first use|made|1|<Allocator 'mine': 0 B used" in words(registry)
    assert "|pool|100|" in words(nballoc.AllocatorRegistry.default())


def test_lifetimes_plans_and_replays():
    lifetimes = Lifetimes([0, 1, 2], [2, 4, 4], [256, 256, 512], ids="abc")
    assert hovers(lifetimes) == ["time 0: 256 B live", "time 1: 512 B live", "time 2: 768 B live"]
    replay = nballoc.replay(lifetimes, Allocator())
    assert hovers(replay)[2] == "c: 512 B at offset 512, live [2, 4)"
    assert "lower bound|768 B|live peak, aligned|768 B|peak|1 KiB|" in words(replay)
    assert "buffers|3|lower bound|768 B|peak|768 B|optimal|yes" in words(nballoc.plan(lifetimes))


def test_times_at_which_nothing_changes_make_no_step():
    for tick in (1, 1000):
        lifetimes = Lifetimes([0, tick], [tick, 2 * tick], 8)
        assert hovers(lifetimes) == ["time 0: 8 B live"]


def test_an_assignment_lists_its_largest_allocations():
    buffers = [Buffer(f"b{n}", 64 * (n % 5), 0, 1, color=n) for n in range(10)]
    assignment = nballoc.assign_buffers([*buffers, Buffer("v", 8, 0, 1, color=9, alias_of="b9")])
    text = words(assignment)
    assert "|holds|4|256 B|4|1|temp|9|256 B|9|2|temp|3|192 B|" in text
    assert text.endswith("|6|64 B|6|1|temp|and 2 more, none larger")


def test_an_assignment_lays_its_allocations_end_to_end():
    buffers = [Buffer("x", 128, 0, 1, kind=BufferKind.PARAMETER), Buffer("t", 64, 0, 2)]
    assignment = nballoc.assign_buffers(buffers)
    assert sorted(hovers(assignment)) == [
        "t: 64 B at offset 128, live [0, 2)",
        "x: 128 B at offset 0, live [0, 2)",
    ]
    assert "|0|128 B|0|1|parameter 0, read-only|" in words(assignment)


@pytest.mark.parametrize("columns", [([], [], []), ([3], [3], [8]), ([0], [1], [0])])
def test_tables_with_nothing_live(columns):
    lifetimes = Lifetimes(*columns)
    for thing in lifetimes, nballoc.plan(lifetimes), nballoc.replay(lifetimes, Allocator()):
        assert words(thing).endswith("No bytes are ever live.")
    assert words(nballoc.assign_buffers([])).endswith("No bytes are ever live.")


@pytest.mark.parametrize(("lower", "upper"), [(2**63 - 3, 2**63 - 1), (-(2**63), 2**63 - 1)])
def test_extreme_times_fill_the_width(lower, upper):
    plan = Plan(Lifetimes([lower], [upper], [8]), np.array([0]), 8, True)
    (box,) = (each for each in parse(plan).iter("path") if len(each))
    assert re.match(r"M66 [\d.]+h694v", box.get("d"))


def test_names_are_escaped():
    allocator, registry = Allocator(name=HOSTILE), nballoc.AllocatorRegistry()
    registry.register(HOSTILE, 0, allocator)
    plan = nballoc.plan(Lifetimes([0], [1], [8], ids=[HOSTILE]))
    assignment = nballoc.assign_buffers([Buffer(HOSTILE, 8, 0, 1)])
    for thing in allocator, allocator.alloc(8), registry, plan, assignment:
        assert parse(thing).find(".//script") is None
        assert '<script>alert("&")</script>' in words(thing)


@pytest.mark.parametrize("count", [300, 50_000])
def test_long_names_and_noise_stay_small(count):
    random = np.random.default_rng(0)
    lower, offsets = random.integers(0, 10**15, (2, count))
    ids = [f"{'&' * 200}{row}" for row in range(count)]
    lifetimes = Lifetimes(lower, lower + 10**13, random.integers(1, 10**13, count), ids=ids)
    assert len(hovers(Plan(lifetimes, offsets, 2 * 10**15, False))) == (
        count if count < 999 else 120
    )
    assert len(hovers(lifetimes)) == 349


def test_merged_steps_keep_their_maximum():
    live = np.array([1, 9, 1, 2, 3, 1, 1, 0])
    times, heights = timeline.Timeline(np.array([0, 1, 2, 3, 4, 25, 26, 30]), live).steps(4)
    assert (times.tolist(), heights.tolist()) == ([0, 10, 20, 30], [9, 3, 3, 0])


def test_coverage_is_the_area_in_each_pixel():
    sides = np.array([[0.5, 2.25], [2.0, 2.75], [0.0, 1.0], [1.5, 1.5]])
    assert timeline._coverage(*sides, 3, 2).tolist() == [[0.5, 1, 0], [0.25, 0.5, 0.25]]


def test_png_round_trip():
    image = pytest.importorskip("PIL.Image")
    pixels, colors = np.arange(6, dtype=np.uint8).reshape(2, 3) * 9, timeline.shade_colors()
    data = base64.b64decode(png.data_url(pixels, colors).partition(",")[2])
    assert np.array_equal(image.open(io.BytesIO(data)).convert("RGBA"), colors[pixels])


def test_ticks_are_round():
    assert list(byte_ticks(0, 5000)) == [0, 1024, 2048, 3072, 4096]
    assert list(byte_ticks(100, 103)) == [100, 101, 102, 103]


def test_html_does_not_import_matplotlib():
    code = """
        import sys, nballoc.cli.main
        nballoc.Pool()._repr_html_()
        print("matplotlib" in sys.modules)
    """
    assert run_script(code) == "False\n"
