import gc

import numba
import numpy as np
import pytest

from nballoc import AllocationError, Arena, Pool
from tests.support import GIB, MIB, needs_own_memory, needs_ulimit, resident, run_script


@pytest.mark.parametrize("shape", [0, 5, (), (2, 0, 3), [3, 4], np.int8(2)])
@pytest.mark.parametrize("order", "CF")
def test_constructors_match_numpy(any_allocator, shape, order):
    expected = np.zeros(shape, np.int16, order)
    for array in (any_allocator.zeros(shape, np.int16, order), any_allocator.zeros_like(expected)):
        assert type(array) is np.ndarray
        np.testing.assert_array_equal(array, expected, strict=True)
        assert array.flags.f_contiguous == expected.flags.f_contiguous
        assert array.flags.writeable
        assert any_allocator.owns(array)
    assert not any_allocator.owns(expected)


def test_dtypes(any_allocator):
    assert any_allocator.empty(1).dtype == np.float64
    assert any_allocator.empty(1, numba.int32).dtype == np.int32
    assert any_allocator.empty_like([1.0], bool).dtype == bool
    assert any_allocator.capacity(3, "i8,i8") == any_allocator.alignment


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((-1,), ValueError),
        (((-2, -2),), ValueError),
        (((2**40, 2**40),), ValueError),
        (((0, 2**40, 2**40),), ValueError),
        (((1,) * 100,), ValueError),
        ((2**50,), AllocationError),
        ((2.0,), TypeError),
        ((2, object), TypeError),
        ((2, "O,f8"), TypeError),
        ((2, float, "K"), ValueError),
    ],
)
def test_bad_arrays(any_allocator, arguments, error):
    with pytest.raises(error):
        any_allocator.empty(*arguments)


def test_the_last_slice_frees_the_block(allocator):
    tail = allocator.empty(100)[50:]
    assert allocator.stats().allocation_count == 1
    del tail
    assert allocator.stats().allocation_count == 0


@pytest.mark.parametrize("nbytes", [100, 50_001, 5 * MIB + 1, 40 * MIB + 1])
def test_zeros_on_recycled_memory(allocator, nbytes):
    before = allocator.empty(300, np.uint8)
    before[:] = 1
    for size in (nbytes // 2, nbytes, nbytes + 9000, nbytes):
        array = allocator.zeros(size, np.uint8)
        assert not array.any()
        array[:] = 0xFF
        del array
    assert before.all()


@needs_own_memory
def test_zeros_leaves_fresh_pages_alone(allocator):
    before = resident()
    arrays = [allocator.zeros(8 * MIB + 100, np.uint8) for _ in range(100)]
    arrays.append(allocator.zeros(GIB, np.uint8))
    assert resident() - before < 30 * MIB


def test_garbage_is_collected_before_giving_up(make):
    allocator = make(limit=MIB)
    cycle = [allocator.empty(MIB, np.uint8)]
    cycle.append(cycle)
    del cycle
    assert allocator.empty(MIB, np.uint8).size == MIB
    assert allocator.stats().failures == 0


def test_trim_returns_pages_between_live_blocks(any_allocator):
    mark = any_allocator.mark() if isinstance(any_allocator, Arena) else None
    any_allocator.trim()
    large, small = any_allocator.zeros(MIB - 2**14), any_allocator.zeros(9)
    large[:], small[:] = 1, 2
    before = resident()
    del large
    if mark:
        any_allocator.release(mark)
    assert any_allocator.trim() > 7 * MIB
    assert before - resident() > 5 * MIB
    assert mark or (small == 2).all()
    assert any_allocator.trim() == 0


def test_arrays_outlive_their_allocator(any_allocator):
    array = any_allocator.zeros(MIB)
    array[:] = 3
    any_allocator.close()
    any_allocator.close()
    gc.collect()
    type(any_allocator)().zeros(MIB)[:] = 4
    assert (array == 3).all()


def test_use_after_close(allocator):
    piece = allocator.alloc(8)
    allocator.close()
    calls = [allocator.stats, allocator.check, allocator.trim, allocator.clear, piece.view]
    calls += [lambda: allocator.alloc(1), lambda: allocator.try_alloc(1), lambda: allocator.gaps]
    calls += [lambda: allocator.empty(1), lambda: allocator.free(piece), lambda: piece.offset]
    calls += [lambda: allocator.size, lambda: allocator.available, allocator.__enter__]
    for call in calls:
        with pytest.raises(ValueError, match="closed"):
            call()
    assert "closed" in repr(allocator)


def test_memory_goes_back_with_the_last_array():
    with Pool() as pool:
        array = pool.zeros(8 * MIB)
        array[:] = 1
    before = resident()
    del array
    assert before - resident() > 60 * MIB


@needs_ulimit
@pytest.mark.slow
def test_pools_take_no_addresses_before_they_need_them():
    code = """
        import resource, nballoc
        nballoc.Pool().alloc(1)
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + 2**30, resource.RLIM_INFINITY))
        pools = [nballoc.Pool() for _ in range(100)]
        print(all(p.alloc(2**20) for p in pools) and bool(pools[0].alloc(2**29)))
    """
    assert run_script(code) == "True\n"


def test_large_arrays_of_a_pool_start_at_different_places_in_a_page(pool):
    arrays = [pool.empty(2**14) for _ in range(64)]
    assert len({array.ctypes.data % 4096 for array in arrays}) == 64


def test_a_capped_pool_spends_nothing_on_that():
    pool = Pool(limit=64 * MIB)
    assert len([pool.empty(MIB, np.uint8) for _ in range(64)]) == 64


@pytest.mark.parametrize("shape", [5, (2, 3), (), (0, 2), (1, 2, 3, 4), (1,) * 5, [2], np.int8(3)])
@pytest.mark.parametrize("dtype", [np.float64, np.dtype("i2"), np.bool_, int, complex, ">f4"])
def test_the_native_way_and_the_general_one_both_agree_with_numpy(shape, dtype):
    pool, expected = Pool(), np.zeros(shape, dtype)
    pool.empty(shape, dtype).fill(1)
    array = pool.zeros(shape, dtype)
    array.flags.writeable = False
    array.flags.writeable = True
    assert (array.shape, array.dtype, array.flags.carray) == (expected.shape, expected.dtype, True)
    assert (array.tobytes(), pool.stats().allocation_count) == (expected.tobytes(), 1)
    del array
    assert pool.stats().allocation_count == 0
