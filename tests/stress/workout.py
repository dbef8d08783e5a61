"""A short use of each part of the library from Python, for tests that vary the conditions."""

import numpy as np
from numba import njit

import nballoc

from ..support import MIB


class Listener(nballoc.ActivityListener):
    def __init__(self):
        self.seen = []

    def listen(self, activity):
        self.seen.append(activity)


@njit(cache=True)
def _total(pool, arena, count):
    mark = arena.mark()
    piece = pool.alloc(count, np.int64)
    view = piece.view(np.int64)
    view[:] = pool.zeros(count, np.int64) + arena.zeros(count, np.int64) + np.arange(count)
    pool.free(piece)
    arena.release(mark)
    return view.sum()


def use_pieces(allocator):
    with allocator.alloc(100, np.int32) as piece:
        view = piece.view()
        view[:] = 7
    with allocator.constant(view) as copy:
        assert allocator.piece(copy.handle).view().sum() == 700
    assert allocator.free(allocator.alloc(1000))
    assert not allocator.try_alloc(allocator.limit + 1)


def use_arrays(allocator):
    cycle = [allocator.zeros(1000), allocator.empty(100_000)]
    cycle.append(cycle)
    assert not cycle[0].any()


def inspect(allocator):
    allocator.check()
    allocator.trim()
    assert allocator.stats().size >= allocator.allocations["size"].sum()


def use_an_arena(arena):
    with arena.scope():
        mark = arena.mark()
        assert not arena.zeros(100_000).any()
        arena.release(mark)


def use_the_hooks(allocator):
    with nballoc.use(allocator):
        array = np.arange(1000)
    assert allocator.owns(array)
    assert not allocator.owns(array + 1)


def install(allocator):
    nballoc.install(allocator)
    array = np.arange(1000)
    nballoc.uninstall()
    assert allocator.owns(array)


def record(allocator):
    with nballoc.record(allocator) as recording:
        allocator.empty(125)
    assert 1000 in recording.lifetimes.size
    return recording.lifetimes


def outlive_allocators():
    for make in (nballoc.Pool, nballoc.Allocator, nballoc.Arena):
        with make(limit=16 * MIB) as allocator:
            closed = allocator.zeros(1000)
        dropped = make(limit=16 * MIB).zeros(1000)
        assert not (closed + dropped).any()


def compiled(pool, arena):
    assert _total(pool, arena, 100) == 4950


def everything():
    pool, arena = nballoc.Pool(), nballoc.Arena()
    for allocator in (pool, nballoc.Allocator(step=MIB)):
        for step in (use_pieces, use_arrays, use_the_hooks, install, record, inspect):
            step(allocator)
    use_an_arena(arena)
    compiled(pool, arena)
    outlive_allocators()
