"""Tasks and generators that pause inside an arena's scopes."""

import asyncio
import gc
import pickle
import random
from contextlib import ExitStack, asynccontextmanager, contextmanager

import numpy as np
import pytest
from numba import njit

import nballoc
from nballoc import Arena
from tests.support import KIB, MIB, in_thread


@pytest.fixture
def arena():
    """What is released too early reads as poison."""
    with Arena(debug=True) as arena:
        yield arena
        arena.check()


def filled(arena, value):
    array = arena.empty(100, np.int64)
    array[:] = value
    return array


compiled_filled = njit(filled)
MAKERS = pytest.mark.parametrize("make", [filled, compiled_filled], ids=["python", "compiled"])


def run(*coroutines):
    async def main():
        return await asyncio.gather(*coroutines)

    return asyncio.run(main())


async def pause(turns=1):
    for _ in range(turns):
        await asyncio.sleep(0)


async def fill_and_pause(arena, make, value):
    """Whether its arrays stay intact."""
    chance, arrays = random.Random(value), []
    for _ in range(3):
        arrays.append(make(arena, value))
        await pause(chance.randrange(4))
    return all((array == value).all() for array in arrays)


@contextmanager
def wrapped(arena):
    with arena.scope():
        yield


@asynccontextmanager
async def wrapped_for_tasks(arena):
    with ExitStack() as stack:
        stack.enter_context(wrapped(arena))
        yield


@MAKERS
def test_tasks_keep_their_arrays(arena, make):
    async def plainly(value):
        await pause(value % 7)
        with arena.scope():
            return await fill_and_pause(arena, make, value)

    async def through_wrappers(value):
        await pause(value % 7)
        async with wrapped_for_tasks(arena):
            return await fill_and_pause(arena, make, value)

    for task in (plainly, through_wrappers):
        assert run(*map(task, range(30))) == [True] * 30
        assert arena.stats().used_bytes == 0


@MAKERS
def test_generators_keep_their_arrays(arena, make):
    def steps(value, count):
        with arena.scope():
            arrays = []
            for _ in range(count):
                arrays.append(make(arena, value))
                yield all((array == value).all() for array in arrays)

    for counts in ((2, 5), (5, 2)):
        generators = [steps(value, count) for value, count in enumerate(counts)]
        assert all(next(each, True) for _ in range(6) for each in generators)
        assert arena.stats().used_bytes == 0


def test_a_task_with_no_scope_keeps_its_array(arena):
    async def scoped():
        with arena.scope():
            await pause(2)

    async def bare():
        return filled(arena, 2)

    _, array = run(scoped(), bare())
    assert (array == 2).all()
    assert arena.owns(array)


def scoped_steps(arena):
    with arena.scope():
        while True:
            yield filled(arena, 1)


def test_a_generator_and_its_consumer_keep_their_arrays(arena):
    steps = scoped_steps(arena)
    with arena.scope():
        first = next(steps)
    with arena.scope():
        second = next(steps)
    own = filled(arena, 2)
    assert (first + second == 2).all()
    steps.close()
    assert (own == 2).all()


def test_an_array_beside_the_stack_outlives_the_arena():
    with Arena(limit=MIB) as arena, nballoc.record(arena) as recording:
        steps = scoped_steps(arena)
        next(steps)
        array = arena.zeros(1000)
        with pytest.raises(nballoc.AllocationError):
            arena.empty(MIB)
        steps.close()
    assert len(recording.lifetimes) == 2
    del arena, steps, recording
    gc.collect()
    assert not array.any()


def test_a_scope_may_end_on_another_thread(arena):
    steps = scoped_steps(arena)
    next(steps)
    in_thread(steps.close)
    kept = filled(arena, 2)
    with arena.scope():
        scratch = filled(arena, 3)
    assert (kept[0], scratch.view(np.uint8)[0]) == (2, 0xDD)


def test_scopes_that_always_overlap_do_not_pile_up():
    arena = Arena(limit=256 * KIB)

    async def worker(turns):
        for _ in range(300):
            with arena.scope():
                arena.empty(8 * KIB, np.uint8)
                await pause(turns)

    run(worker(2), worker(3))
    assert arena.stats().used_bytes == 0


def test_a_scope_that_never_pauses_releases_at_once(arena):
    async def waiting():
        with arena.scope():
            await pause(2)

    async def busy():
        with arena.scope():
            compiled_filled(arena, 1)
        return arena.stats().used_bytes

    assert run(waiting(), busy()) == [None, 0]


def test_a_lone_task_uses_the_stack(arena):
    async def task():
        async with wrapped_for_tasks(arena):
            mark = arena.mark()
            first = filled(arena, 1)
            await pause()
            arena.release(mark)
            second = filled(arena, 2)
        return np.shares_memory(first, second), arena.stats().used_bytes

    assert run(task()) == [(True, 0)]


def test_tasks_with_marks_keep_their_arrays(arena):
    async def task(value):
        mark = arena.mark()
        await pause()
        is_intact = await fill_and_pause(arena, filled, value)
        arena.release(mark)
        return is_intact

    assert run(*map(task, range(10))) == [True] * 10


def test_the_mark_of_a_task_is_an_integer(arena):
    async def task():
        mark = arena.mark()
        filled(arena, 1)
        njit(lambda arena, mark: arena.release(mark))(arena, mark)
        return type(pickle.loads(pickle.dumps(mark)))

    assert run(task()) == [int]
    assert arena.stats().used_bytes == 0


def test_a_release_beneath_a_paused_scope_is_refused(arena):
    mark, steps = arena.mark(), scoped_steps(arena)
    array = next(steps)
    with pytest.raises(ValueError, match="paused inside"):
        arena.release(mark)
    arena.release(arena.mark())
    assert (array == 1).all()
    steps.close()
    arena.release(mark)
