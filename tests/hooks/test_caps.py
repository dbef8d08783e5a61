"""A cap counts live bytes, is cheap, and explains itself."""

import gc
import pickle

import numpy as np
import pytest

import nballoc
from nballoc import AllocationError, Pool, use
from tests.hooks.support import MAKERS, compiled_bytes, numpy_bytes
from tests.support import (
    GIB,
    IS_WINDOWS,
    KIB,
    MIB,
    address_space,
    needs_own_memory,
    needs_proc,
    resident,
)


def random_program(random, cap):
    """Yields a size and a name, which the new array takes from an older one."""
    trend, growth = cap / 2**14, random.uniform(1.002, 1.05)
    for step in range(1500):
        trend = trend * growth if trend < cap else cap / 2 ** random.integers(2, 14)
        yield int(trend * random.uniform(0.9, 1)) + 1, random.integers(random.integers(1, 5))
        if random.random() < 0.7:
            yield int((cap / 2000) ** random.random()), f"survivor {step}"


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("cap", [MIB, 100 * MIB, 4 * GIB])
def test_a_request_fails_only_when_the_live_bytes_pass_the_cap(cap, seed):
    random = np.random.default_rng(seed)
    program, live, sizes, refusals = list(random_program(random, cap)), {}, {}, 0
    compiled_bytes(1)
    with use(limit=cap) as pool:
        for step, (nbytes, name) in enumerate(program):
            wanted = sum(sizes.values()) + nbytes
            try:
                live[name], sizes[name] = MAKERS[step % 2](nbytes), pool.aligned_size(nbytes)
                assert wanted <= cap
            except MemoryError:
                assert wanted > cap - cap // 64
                refusals += 1
                live[name], sizes[name] = None, 0
        pool.check()
        assert refusals > 0
        assert pool.size < 32 * max(cap, MIB)  # far from the end of its addresses


def test_a_small_survivor_does_not_split_the_cap():
    with use(limit=GIB):
        large, small = numpy_bytes(500 * MIB), numpy_bytes(1000)
        del large
        assert len(numpy_bytes(GIB - KIB)) + len(small) == GIB - 24


def test_without_a_cap_a_pool_takes_what_numpy_would():
    pool, kept = Pool(), []
    for step in range(1, 1500):
        array = pool.empty(step * MIB, np.uint8)
        kept.append(pool.empty(100))
    assert len(array) == 1499 * MIB
    nbytes = nballoc.system.mapping.machine_memory() // 2
    assert all(map(pool.owns, [pool.empty(nbytes, np.uint8) for _ in range(5)]))


def capped_results(count):
    kept = []
    for step in range(count):
        with use(limit="100 MiB") as pool:
            kept.append(np.full(100, float(step)) if step % 2 else compiled_bytes(800))
            assert pool.stats().used_bytes == 832
            assert [pool.owns(each) for each in kept[-3:]] == [False, False, True][-len(kept) :]
    return kept


@needs_proc
@pytest.mark.slow
def test_what_outlives_a_capped_block_holds_only_its_own_pages():
    first = capped_results(50)
    addresses, memory = address_space(), resident()
    kept = capped_results(3000)
    assert address_space() - addresses < 32 * MIB
    assert resident() - memory < 3000 * 4 * KIB
    assert [each[99] for each in kept[1::2]] == list(range(1, 3000, 2))
    del first, kept
    gc.collect()
    assert address_space() <= addresses


def survivors_of_a_crowd(dies_inside):
    with use(limit="1 GiB"):
        crowd = [np.full(200, step) for step in range(70_000)]
        kept = crowd[::10_000]
        if dies_inside:
            crowd.clear()
    return kept


@needs_proc
@needs_own_memory
@pytest.mark.slow
@pytest.mark.parametrize("dies_inside", [False, True])
def test_the_survivors_of_very_many_arrays_do_not_keep_their_tables(dies_inside):
    survivors_of_a_crowd(dies_inside)
    gc.collect()
    memory = resident()
    kept = [survivors_of_a_crowd(dies_inside) for _ in range(12)]
    gc.collect()
    assert resident() - memory < 24 * MIB  # the tables would be over 50 MiB
    for arrays in kept:
        arrays[3].resize(400, refcheck=False)
        assert [each[199] for each in arrays] == list(range(0, 70_000, 10_000))
        while arrays:
            del arrays[len(arrays) // 2]
            nballoc.allocators.lingering.reap()


def test_an_inherited_array_counts_against_no_cap():
    kept = []
    for _ in range(30):
        with use(limit=MIB) as pool:
            kept.append(numpy_bytes(MIB))
            kept = kept[-12:]
            with pytest.raises(MemoryError):
                numpy_bytes(1)
        assert (len(pool.allocations), pool.stats().peak_bytes) == (1, MIB)
        pool.check()
    kept[0].resize(3 * MIB, refcheck=False)
    assert len(kept[0]) == 3 * MIB


NOTE = "nballoc cannot allocate 8 MiB (limit): 3 MiB live, limit 10 MiB. Free some arrays"


@pytest.mark.parametrize("make", MAKERS)
def test_a_memory_error_has_its_note_where_it_is_caught(make):
    make(1)
    with use(limit="10 MiB"):
        kept = make(3 * MIB)
        with pytest.raises(MemoryError) as caught:
            make(8 * MIB)
        (note,) = caught.value.__notes__
    assert note.startswith(NOTE)
    assert len(kept) == 3 * MIB
    with pytest.raises(MemoryError) as caught:
        make(2**60)
    assert not hasattr(caught.value, "__notes__")


def test_the_error_of_resize_has_its_note_when_it_leaves_the_block():
    with pytest.raises(MemoryError) as caught, use(limit="10 MiB"):
        numpy_bytes(3 * MIB).resize(11 * MIB, refcheck=False)
    assert "11 MiB (limit): 3 MiB live, limit 10 MiB" in caught.value.__notes__[0]


@pytest.mark.parametrize("make", MAKERS)
def test_without_a_cap_the_note_blames_the_machine(make):
    with use(Pool()), pytest.raises(MemoryError) as caught:
        make(2**55)
    blame = "Windows can commit" if IS_WINDOWS else "That is more than this machine's memory"
    assert f"limit none. {blame}" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: Pool(limit=MIB), "Free some arrays or pieces, or raise `limit`."),
        (lambda: nballoc.Arena(limit=MIB), "Release an earlier mark, or raise `limit`."),
        (
            lambda: nballoc.Allocator(device=nballoc.ExternalDevice(bytearray(MIB))),
            "Free some arrays or pieces, or give the device a larger buffer.",
        ),
    ],
)
def test_the_advice_suits_the_allocator(make, advice):
    with pytest.raises(AllocationError) as caught:
        make().empty(MIB)
    assert str(caught.value).endswith(advice)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
