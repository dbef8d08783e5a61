"""A block that has ended has no effect anywhere, whoever ended it and whenever."""

import asyncio
import contextvars
import gc

import numpy as np
import pytest
from numba import njit

import nballoc
from nballoc import Pool, use
from tests.hooks.support import MAKERS, compiled_bytes
from tests.support import MIB, in_thread, isolated


def is_uncapped():
    return all(len(make(2 * MIB)) for make in MAKERS)


def serves(pool):
    return [pool.owns(make(100)) for make in MAKERS] == [True, True]


def inside(pool):
    with use(pool):
        yield


class Holder:
    def __init__(self, pool):
        self.generator = self.work(pool)

    def work(self, pool):
        with use(pool):
            yield self


def abandon_generators(count):
    outer, capped = Pool(), Pool(limit=MIB)
    with use(outer):
        for step in range(count):
            next(Holder(capped).generator)
            assert len([[step] for _ in range(step % 7)]) < 7
        gc.collect()
        assert serves(outer)
    assert is_uncapped()
    assert np._core.multiarray.get_handler_name() == "default_allocator"


@pytest.mark.slow
def test_the_collector_may_end_blocks():
    assert isolated(abandon_generators, 20_000) == ""


@pytest.mark.parametrize("where", [in_thread, contextvars.Context().run])
def test_a_block_may_be_ended_from_elsewhere(where):
    outer, generator = Pool(), inside(Pool(limit=MIB))
    with use(outer):
        next(generator)
        where(generator.close)
        assert serves(outer)
        stray = np.arange(9.0)
    stray.resize(MIB, refcheck=False)
    assert (stray[8], outer.stats().used_bytes) == (8, 0)


def test_a_copied_context_follows_what_is_installed_later():
    with use(limit=MIB):
        context = contextvars.copy_context()
    assert context.run(is_uncapped)
    pool = nballoc.install(Pool())
    try:
        assert context.run(serves, pool)
    finally:
        nballoc.uninstall()
    assert pool.stats().used_bytes == 0


def test_an_array_may_grow_past_the_cap_of_its_ended_block():
    with use(limit=MIB):
        array = np.arange(9.0)
    array.resize(MIB, refcheck=False)
    assert array[8] == 8


def test_break_out_of_an_async_generator():
    async def numbers():
        with use(limit=MIB):
            yield 1

    async def main():
        async for _ in numbers():
            break
        for _ in range(3):
            await asyncio.sleep(0)  # the loop closes the generator in a task of its own
        return is_uncapped()

    assert asyncio.run(main())


def test_each_task_has_its_own_cap_in_compiled_code():
    async def capped(limit):
        with use(limit=limit) as pool:
            await asyncio.sleep(0)
            return serves(pool)

    async def free():
        return is_uncapped()

    async def main():
        return await asyncio.gather(capped(MIB), capped(2 * MIB), free())

    compiled_bytes(1)
    assert asyncio.run(main()) == [True] * 3


def test_code_without_the_gil_gets_a_warning_if_its_task_is_unknown():
    without_gil = njit(nogil=True)(compiled_bytes.py_func)
    without_gil(1)

    async def main(pauses):
        with use(limit=MIB) as pool:
            if pauses:
                await asyncio.sleep(0)
            return pool.owns(without_gil(9))

    assert asyncio.run(main(pauses=False))
    with pytest.warns(RuntimeWarning, match="across an `await`"):
        asyncio.run(main(pauses=True))
