import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
from numba import njit, prange

from nballoc import (
    Allocator,
    Arena,
    Lifetimes,
    Pool,
    get_allocator,
    install,
    record,
    replay,
    uninstall,
    use,
)
from tests.stress.traffic import churn
from tests.support import MIB, in_threads, python


def rows(recording):
    table = recording.lifetimes
    return np.c_[table.lower, table.upper, table.size].tolist()


def test_each_allocation_gets_a_row(allocator):
    earlier, _untouched = allocator.alloc(7), allocator.alloc(9)
    with record(allocator) as recording:
        assert rows(recording) == []
        piece = allocator.alloc(100)
        view = piece.view()
        allocator.free(piece)
        allocator.empty(0)
        allocator.free(earlier)
        del view
        allocator.alloc(100)
    allocator.alloc(1)
    assert rows(recording) == [[0, 3, 7], [0, 4, 100], [1, 2, 0], [5, 6, 100]]


def test_recordings_nest_and_outlive_a_close(pool):
    with record(pool) as outer:
        pool.alloc(1)
        with record(pool) as inner:
            pool.empty(1)
        pool.close()
    assert (rows(outer), rows(inner)) == ([[0, 3, 1], [1, 2, 8]], [[0, 1, 8]])


@njit(parallel=True, nogil=True)
def arrays_in_prange(allocator, count):
    for i in prange(count):
        allocator.empty(i % 100, np.uint8)


@njit(nogil=True)
def pieces(allocator, count):
    for i in range(count):
        allocator.free(allocator.alloc(i % 100))


@pytest.mark.slow
def test_threads_and_prange_lose_nothing(allocator):
    pieces(allocator, 1000)  # fills the cache, which must not bypass the recording
    with record(allocator) as recording:
        pieces(allocator, 100_000)
        arrays_in_prange(allocator, 100_000)
        in_threads(lambda _: pieces(allocator, 100_000), 3)
    table = recording.lifetimes
    assert np.bincount(table.size).tolist() == [5000] * 100
    assert len({*table.lower, *table.upper}) == 1_000_000
    assert table.lower_bound < 100 * 64


def test_threads_that_take_turns_keep_their_order(any_allocator):
    """Live threads hand over to each other, and in the end only one is left."""
    sizes = range(1, 601)

    def allocate(size):
        with getattr(any_allocator, "scope", nullcontext)():
            any_allocator.empty(size, np.uint8)

    with record(any_allocator) as recording:
        with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
            for size in sizes[:500]:
                (first, second)[size % 2].submit(allocate, size).result()
        for size in sizes[500:]:
            allocate(size)
    table = recording.lifetimes
    assert table.size.tolist() == list(sizes)
    assert (table.upper[:-1] < table.lower[1:]).all()


def test_pieces_that_change_threads_are_paired(allocator):
    mailboxes, arena = np.zeros(2, np.int64), Arena()
    with record(allocator) as recording:
        in_threads(lambda seed: churn(allocator, arena, mailboxes, seed, 10_000), 3)
        allocator.clear()
    table = recording.lifetimes
    assert len({*table.lower, *table.upper}) == 2 * len(table.size) > 100_000


@njit
def bump_and_release(arena, count):
    for i in range(count):
        outer = arena.mark()
        arena.empty(1 + i % 7, np.uint8)
        inner = arena.mark()
        for _ in range(2):
            arena.empty(100, np.uint8)
            arena.release(inner)
        arena.release(outer)


@pytest.mark.slow
def test_an_arena_in_compiled_code(arena):
    bump_and_release(arena, 1)
    with record(arena) as recording:
        bump_and_release(arena, 1000)
    expected = [
        [[6 * i, 6 * i + 5, 1 + i % 7], [6 * i + 1, 6 * i + 2, 100], [6 * i + 3, 6 * i + 4, 100]]
        for i in range(1000)
    ]
    assert rows(recording) == [row for three in expected for row in three]


def test_a_replay_repeats_the_placement():
    allocator, rng, live, offsets = Allocator(), np.random.default_rng(0), [], []
    with record(allocator) as recording:
        for size in rng.integers(1, 9999, 300):
            live.append(allocator.alloc(size))
            offsets.append(live[-1].offset)
            if rng.random() < 0.6:
                allocator.free(live.pop(rng.integers(len(live))))
    assert replay(recording.lifetimes, Allocator()).offsets.tolist() == offsets


def test_the_hooks_are_recorded_and_the_recorder_is_not():
    make = njit(lambda: np.empty(5))
    make()
    with use(Pool()) as pool, record(pool) as recording:
        array = np.empty(1000, np.uint8)
        array.resize(1010, refcheck=False)
        make()
        pool.stats(), recording.lifetimes
    assert rows(recording) == [[0, 1, 1000], [2, 5, 1010], [3, 4, 40]]


def test_the_allocator_in_use_is_the_default():
    def recorded(make=np.empty):
        with record() as recording:
            make(5)
        return recording.lifetimes.size.tolist()

    with use(limit=MIB):
        assert recorded() == [40]
        with use(Allocator()):
            assert recorded() == [40]
    install(limit=MIB)
    try:
        assert recorded() == [40]
        with use(limit=MIB):
            assert recorded() == [40]
    finally:
        uninstall()
    assert (recorded(), recorded(get_allocator().empty)) == ([], [40])


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.slow
def test_lifetimes_cost_little_more_than_their_table(any_allocator, threads):
    is_arena = isinstance(any_allocator, Arena)
    work = bump_and_release if is_arena else pieces
    with record(any_allocator):
        work(any_allocator, 1)
    tracemalloc.start()
    try:
        with record(any_allocator) as recording:
            in_threads(lambda _: work(any_allocator, 200_000), threads)
        count = len(recording.lifetimes)
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert count == threads * 200_000 * (3 if is_arena else 1)
    assert kept < 41 * count
    assert peak < (64 if is_arena else 48) * count


def test_an_arena(arena):
    arena.empty(1)
    with record(arena) as recording:
        outer = arena.mark()
        arena.empty(2)
        inner = arena.mark()
        arena.empty(3)
        arena.release(inner)
        arena.empty(4)
        arena.release(outer)
    assert rows(recording) == [[0, 4, 16], [1, 2, 24], [3, 4, 32]]


def test_running_out_of_room_is_not_silent(pool, monkeypatch):
    monkeypatch.setattr("nballoc.system.mapping.fair_share", lambda: 2 * MIB)
    with record(pool) as recording:
        pieces(pool, 100_000)
    with pytest.raises(MemoryError, match="not complete"):
        rows(recording)


@pytest.mark.slow
def test_run_records(tmp_path):
    (tmp_path / "program.py").write_text(
        "import os, numpy\nos.chdir('/')\nnumpy.empty(999)\nexit(3)"
    )
    result = python("-m", "nballoc", "run", "--record", "out.csv", "program.py", cwd=tmp_path)
    assert result.returncode == 3
    assert Lifetimes.read_csv(tmp_path / "out.csv").size.tolist() == [7992]
