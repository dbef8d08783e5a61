import numpy as np
import pytest

from nballoc import Pool, record, use
from tests.hooks.support import compiled_bytes
from tests.support import MIB, in_threads

MANY = 20_000


@pytest.fixture
def pool():
    """It holds so many small arrays that it packs further ones."""
    compiled_bytes(1)
    with use(Pool(limit=16 * MIB)) as pool:
        kept = [np.empty(1) for _ in range(MANY)]
        yield pool
    del kept
    pool.check()


def makers(pool):
    return [lambda n: np.zeros(n, np.uint8), compiled_bytes, lambda n: pool.zeros(n, np.uint8)]


def test_packed_arrays_are_arrays_of_the_pool_like_any_other(pool):
    rows, arrays = pool._heap["row_count"], []
    for step in range(6000):
        array = makers(pool)[step % 3](step % 1024 + 1)
        assert step % 3 == 1 or not array.any()
        array[:] = step % 251
        arrays.append((step % 251, array))
        if step % 5 == 0:
            arrays.pop(step * 7 % len(arrays))
    del array
    assert pool._heap["row_count"] - rows < 400
    assert all(pool.owns(a) and a.ctypes.data % 64 == 0 and (a == v).all() for v, a in arrays)
    stats, listed = pool.stats(), pool.allocations
    assert stats.allocation_count == len(listed) == MANY + len(arrays)
    assert stats.used_bytes == listed["size"].sum() == pool.size - pool.available
    assert stats.used_bytes == 64 * MANY + sum(pool.aligned_size(len(a)) for _, a in arrays)
    assert "allocations" in pool._repr_html_()
    pool.check()


def test_vacant_slots_do_not_count_against_the_cap(pool):
    kept = [np.empty(1000, np.uint8) for _ in range(14_000)][::64]
    assert len(np.empty(14 * MIB, np.uint8)) > len(kept)


def test_a_packed_array_can_be_resized(pool):
    arrays = [np.arange(3.0) for _ in range(100)]
    for array in arrays:
        array.resize(500, refcheck=False)
    assert all(array[:4].tolist() == [0, 1, 2, 0] for array in arrays)


def test_threads_share_the_slabs(pool):
    def work(number):
        arrays = [pool.empty(3) for _ in range(3000)]
        for array in arrays:
            array[:] = number
        return arrays[::2]

    assert [{a[2] for a in arrays} for arrays in in_threads(work, 4)] == [{0}, {1}, {2}, {3}]


def test_a_recording_sees_each_small_array(pool):
    with record(pool) as recording:
        arrays = [np.empty(3) for _ in range(500)]
    assert recording.lifetimes.size.tolist() == [24] * len(arrays)
