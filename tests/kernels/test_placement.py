import pickle

import numpy as np
import pytest

from nballoc import AllocationError, Allocator, Pool
from nballoc.system import native
from tests.support import GIB, MIB, gap, layout, used


def test_free_merges_both_neighbours():
    allocator = Allocator(1024)
    a, b, c, _ = (allocator.alloc(256) for _ in range(4))
    for piece in (a, c, b):
        allocator.free(piece)
    assert layout(allocator) == [gap(768), used(256)]


@pytest.mark.parametrize("unit", [256, 256 * 100])
def test_best_fit_takes_the_smallest_gap_and_the_lowest_of_equals(unit):
    allocator = Allocator(10 * unit)
    pieces = [allocator.alloc(n * unit) for n in (3, 1, 2, 1, 2, 1)]
    for position in (2, 0, 4):
        allocator.free(pieces[position])
    assert [allocator.alloc(2 * unit).offset // unit for _ in range(3)] == [4, 7, 0]


def test_growth_takes_the_fewest_aligned_steps_and_merges_with_the_last_gap():
    allocator = Allocator(1024, step=1000)
    allocator.alloc(512)
    assert allocator.alloc(2500).offset == 512
    assert layout(allocator) == [used(512), used(2560)]


def test_growth_stops_at_the_limit():
    allocator = Allocator(step=4096, limit=5120)
    allocator.alloc(4097)
    assert allocator.size == 5120


def test_growth_moves_nothing():
    allocator = Allocator(step=4096)
    array = allocator.zeros(100)
    array[:] = 7
    allocator.alloc(64 * MIB)
    assert allocator.owns(array)
    assert (array == 7).all()


def test_good_fit_finds_a_fit_deep_in_its_own_bin():
    sizes = [1027 * 256, 256, 1024 * 256, 256]
    allocator = Allocator(policy="good_fit", limit=sum(sizes))
    large, _, small, _ = (allocator.alloc(size) for size in sizes)
    allocator.free(large)
    allocator.free(small)
    assert allocator.alloc(1026 * 256).offset == 0


@pytest.mark.parametrize("limit", [256, 37 * 256, 3 * MIB + 256])
def test_an_empty_allocator_serves_its_whole_limit(make, limit):
    allocator = make(limit=limit)
    for piece in [allocator.try_alloc(size) for size in range(1, 40_000, 333)]:
        allocator.free(piece)
    assert allocator.alloc(limit).offset == 0


def failure_of(allocator, nbytes):
    before = layout(allocator)
    with pytest.raises(AllocationError) as caught:
        allocator.alloc(nbytes)
    assert layout(allocator) == before
    error = pickle.loads(pickle.dumps(caught.value))
    assert str(error) == str(caught.value)
    return error.cause, error.requested, error.available, error.largest_gap, error.limit


def test_each_cause_of_failure():
    allocator = Allocator(1024, step=256, limit=1280)
    a, _, c, _ = (allocator.alloc(256) for _ in range(4))
    allocator.free(a)
    allocator.free(c)
    assert failure_of(allocator, 1000) == ("limit", 1000, 512, 256, 1280)
    assert failure_of(allocator, 512) == ("fragmentation", 512, 512, 256, 1280)
    assert allocator.stats().failures == 2
    fixed = Allocator(1024)
    fixed.throw_at_reallocation = True
    assert failure_of(fixed, 2000)[0] == "growth disabled"


@pytest.mark.skipif(native.ADDRESS_BUDGET < 16384 * GIB, reason="this process has few addresses")
def test_what_numpy_refuses_is_refused(make):
    try:
        np.empty(4096 * GIB, np.uint8)
    except MemoryError:
        assert failure_of(make(limit=8192 * GIB), 4096 * GIB)[0] == "system"
    else:
        pytest.skip("this system grants any request")


def test_offsets_past_4_gib(make):
    allocator = make(limit=6 * GIB)
    for _ in range(5):
        allocator.alloc(GIB)
    piece = allocator.alloc(64)
    piece.view()[:] = 9
    assert piece.offset == 5 * GIB
    assert piece.view().sum() == 9 * 64
    allocator.check()


@pytest.mark.parametrize("alignment", [1, 8, 4096, 4 * MIB])
def test_alignment_holds_for_addresses(make, alignment):
    allocator = make(alignment=alignment)
    assert {allocator.alloc(n).address % alignment for n in (1, 77, 5000, 3)} == {0}
    allocator.check()


def test_reserve_grows_then_clears():
    allocator = Allocator(limit=MIB)
    piece = allocator.alloc(1)
    with pytest.raises(AllocationError):
        allocator.reserve(2 * MIB)
    assert allocator.piece(piece.handle) == piece
    allocator.reserve("1 MiB")
    assert layout(allocator) == [gap(MIB)]


def test_memory_covers_the_device_and_cannot_be_freed():
    allocator = Allocator(4096)
    whole = allocator.memory()
    whole.view()[:] = 5
    assert (whole.offset, whole.size, allocator.free(whole)) == (0, 4096, False)
    allocator.clear()
    assert allocator.memory() == whole
    assert allocator.stats().allocation_count == 0
    assert not allocator.zeros(4096, np.uint8).any()
    allocator.reserve(8192)
    assert allocator.piece(whole.handle).view().size == 8192
    allocator.check()


def test_compact_moves_all_but_pinned_pieces():
    allocator = Allocator(1536)
    a, b, c, d, e, f = (allocator.alloc(256) for _ in range(6))
    b.view()[:], f.view()[:] = 1, 2
    pinned = d.view()
    for piece in (a, c, e):
        allocator.free(piece)
    assert allocator.compact() == 512
    assert layout(allocator) == [used(256), gap(512), used(256), used(256), gap(256)]
    assert (b.offset, d.offset, f.offset) == (0, 768, 1024)
    assert (b.view()[0], f.view()[-1], pinned.ctypes.data) == (1, 2, d.address)
    allocator.check()


def test_the_tables_grow(allocator):
    handles = {allocator.alloc(n % 2).handle for n in range(50_000)}
    assert len(handles) == allocator.stats().allocation_count == 50_000


def test_stats_add_up(allocator):
    pieces = [allocator.alloc(size) for size in (100, 5000, 70_000, 9)]
    allocator.free(pieces.pop(1))
    stats = allocator.stats()
    assert stats.used_bytes == sum(piece.size for piece in pieces)
    assert stats.used_bytes + stats.cached_bytes + allocator.gaps["size"].sum() == stats.size
    assert allocator.available == allocator.size - stats.used_bytes
    assert sorted(allocator.allocations["handle"]) == sorted(piece.handle for piece in pieces)
    assert stats.fragmentation == 1 - stats.largest_gap / allocator.gaps["size"].sum()


@pytest.mark.parametrize(
    ("text", "nbytes"),
    [("1 MiB", MIB), ("1.5kib", 1536), ("64KB", 64_000), ("2G", 2 * GIB), (" 4096 ", 4096)],
)
def test_byte_counts_may_be_text(text, nbytes):
    assert Pool(limit=text).limit == nbytes


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"alignment": 48}, ValueError, "power of two"),
        ({"alignment": 0}, ValueError, "power of two"),
        ({"alignment": 2**40}, ValueError, "at most"),
        ({"size": -1}, ValueError, "negative"),
        ({"size": 1.5}, TypeError, "integer"),
        ({"size": 2048, "limit": 1024}, ValueError, "above limit"),
        ({"step": 0}, ValueError, "positive"),
        ({"limit": "lots"}, ValueError, "byte count"),
        ({"limit": 2**70}, ValueError, "too big"),
        ({"limit": 2**60}, AllocationError, "system"),
        ({"policy": "first_fit"}, ValueError, "policy"),
        ({"device": bytearray(9)}, TypeError, "ExternalDevice"),
        ({"name": 3}, TypeError, "name"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        Allocator(**options)
