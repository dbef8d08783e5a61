import gc
import time

import numpy as np
import pytest
from numba import njit, prange

from nballoc import Arena
from tests.support import MIB, in_thread, in_threads, meanwhile


def test_release_reuses_the_stack_and_keeps_the_mark(arena):
    kept = arena.empty(1)
    mark = arena.mark()
    addresses = set()
    for _ in range(3):
        addresses.add(arena.empty(100).ctypes.data)
        arena.release(mark)
    assert addresses == {kept.ctypes.data + 64}


def test_bad_marks(arena):
    outer = arena.mark()
    arena.empty(1)
    released = arena.mark()
    arena.release(outer)
    arena.empty(100)
    arena.mark()
    for mark in (released, Arena().mark(), in_thread(arena.mark), 0, -1, 1, 2**70):
        with pytest.raises(ValueError, match="not on this thread's stack"):
            arena.release(mark)
    assert arena.stats().used_bytes == 832


@njit
def fail_after_allocating(arena):
    arena.empty(1000)
    raise IndexError


def test_scope_releases_after_an_exception(arena):
    with pytest.raises(IndexError), arena.scope():
        fail_after_allocating(arena)
    assert arena.stats().used_bytes == 0


@njit(parallel=True)
def leak_in_prange(arena):
    total = 0
    for _ in prange(100):
        total += arena.empty(8).size
    return total


def test_only_the_outermost_scope_resets_workers(arena):
    with arena.scope():
        leak_in_prange(arena)
        with arena.scope():
            pass
        assert arena.stats().used_bytes == 100 * 64
    assert arena.stats().used_bytes == 0


def test_an_array_outlives_its_thread(arena):
    def fill():
        array = arena.empty(100)
        array[:] = 5
        return array

    array = in_thread(fill)
    in_threads(lambda _: arena.zeros(100), 4)
    assert (array == 5).all()


def test_idle_stacks_give_way_at_the_limit():
    arena = Arena(limit=MIB)
    mark = arena.mark()
    arena.empty(MIB, np.uint8)
    arena.release(mark)
    assert in_thread(lambda: arena.empty(MIB, np.uint8).size) == MIB


@njit(nogil=True)
def descend(arena, seed, rounds):
    """Stacks of changing depth, so that they cross the ends of their chunks."""
    np.random.seed(seed)
    damage = 0
    for _ in range(rounds):
        outer = arena.mark()
        first = arena.empty(np.random.randint(1, 20_000), np.int8)
        first[:] = seed
        for _ in range(3):
            inner = arena.mark()
            arena.empty(np.random.randint(1, 150_000), np.int8)[:] = -1
            if np.random.random() < 0.7:
                arena.release(inner)
        damage += (first != seed).any()
        arena.release(outer)
    return damage


@pytest.mark.slow
def test_threads_share_an_arena_while_it_is_trimmed(arena):
    descend(arena, 0, 1)
    with meanwhile(arena.trim, arena.check):
        assert in_threads(lambda seed: descend(arena, seed + 1, 5000), 4) == [0] * 4
    assert arena.stats().used_bytes == 0


@njit
def scratch(arena):
    return arena.zeros(MIB)


def test_a_stale_array_does_not_fault():
    with Arena(limit="77 MiB") as arena:
        stale = scratch(arena)
    del arena
    gc.collect()
    stale[:] = 1
    later = Arena(limit="77 MiB")
    assert later.owns(stale)
    assert not later.zeros(MIB).any()


def is_poisoned(array):
    return (array.view(np.uint8) == 0xDD).all()


def test_debug_poisons_only_what_is_released():
    with Arena(debug=True) as arena:
        arrays, marks, others = [], [], []
        for count in (10, 100_000, 10, 300_000, 600_000, 10):
            marks.append(arena.mark())
            arrays.append(arena.zeros(count))
            others.append(in_thread(lambda: arena.zeros(10)))  # so that the stack needs chunks
        for first in (5, 2, 0):
            arena.release(marks[first])
            assert all(map(is_poisoned, arrays[first:]))
            assert not any(array.any() for array in arrays[:first] + others)
            arena.check()
        deadline = time.monotonic() + 30  # a thread that was joined may not quite have ended
        while not all(map(is_poisoned, others)) and time.monotonic() < deadline:
            with arena.scope():
                assert not arena.zeros(10).any()
        assert all(map(is_poisoned, others))


@njit
def read_after_release(arena):
    mark = arena.mark()
    array = arena.zeros(8, np.uint8)
    arena.release(mark)
    return array[0]


def test_debug_poisons_in_compiled_code(arena):
    debugging = Arena(debug=True)
    assert [read_after_release(each) for each in (arena, debugging, debugging)] == [0, 0xDD, 0xDD]
