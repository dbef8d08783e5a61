import asyncio
import gc
import pickle
import threading
from contextlib import suppress

import numba
import numpy as np
import pytest
from numba import njit, prange
from numpy._core.multiarray import get_handler_name

import nballoc
from nballoc import AllocationError, Allocator, Arena, ExternalDevice, Pool, use
from tests.devices.test_devices import FakeCudaArray
from tests.support import (
    GIB,
    IS_LINUX,
    MIB,
    in_thread,
    in_threads,
    needs_own_memory,
    python,
    resident,
    run_script,
)


@njit(nogil=True)
def doubled(n):
    return np.ones(n) * 2


@njit(parallel=True)
def addresses_in_prange(sizes):
    addresses = np.zeros(len(sizes), np.uint64)
    for i in prange(len(sizes)):
        addresses[i] = doubled(sizes[i]).ctypes.data
    return addresses


def served_by(allocator):
    return allocator.owns(np.ones(3)), allocator.owns(doubled(3))


@pytest.fixture(autouse=True)
def _nothing_stays_on():
    doubled(1)
    yield
    nballoc.uninstall()
    assert get_handler_name() == "default_allocator"


def test_both_hooks_serve_and_results_agree(allocator):
    def job():
        values = np.random.default_rng(0).random((60, 60))
        return np.sort(np.fft.fft2(values @ values.T).real, axis=0) + doubled(60)

    with use(allocator) as same:
        assert (same, served_by(allocator)) == (allocator, (True, True))
        result = job()
    assert served_by(allocator) == (False, False)
    np.testing.assert_array_equal(result, job())
    assert allocator.stats().allocation_count == 1


def test_each_hook_can_be_left_out(pool):
    with use(pool, numpy=False):
        assert served_by(pool) == (False, True)
    with use(pool, numba=False):
        assert served_by(pool) == (True, False)


def test_prange_workers_are_served(pool):
    with use(pool):
        offsets = addresses_in_prange(np.full(100, 9)) - np.uint64(pool.alloc(0).address)
    assert (offsets < pool.size).all()


def test_blocks_nest_and_restore_after_an_exception():
    with use() as outer:
        with suppress(IndexError), use(limit=MIB) as inner:
            assert served_by(inner) == (True, True)
            raise IndexError
        assert (outer, served_by(outer)) == (nballoc.get_allocator(), (True, True))


def test_blocks_may_end_out_of_order():
    first, second = use(Pool()), use(Pool())
    first.__enter__()
    pool = second.__enter__()
    first.__exit__(None, None, None)
    assert served_by(pool) == (True, True)
    second.__exit__(None, None, None)


def test_each_thread_gets_its_own_block():
    barrier = threading.Barrier(3)

    def work(_):
        with use(Pool()) as pool:
            barrier.wait()
            served = served_by(pool)
            barrier.wait()
        return served

    assert in_threads(work, 3) == [(True, True)] * 3


def test_other_threads_get_only_the_numba_hook(pool):
    with use(pool):
        assert in_thread(lambda: served_by(pool)) == (False, True)


def test_install_reaches_every_thread_and_task(pool):
    async def task():
        return served_by(pool)

    with use(Pool()) as block:
        assert nballoc.install(pool) is pool
        assert served_by(block) == (True, True)
    assert served_by(pool) == in_thread(lambda: served_by(pool)) == asyncio.run(task())
    assert served_by(pool) == (True, True)
    nballoc.uninstall()
    assert served_by(pool) == in_thread(lambda: served_by(pool)) == (False, False)


def test_a_limit_is_a_cap_and_the_program_carries_on():
    with use(limit="1 MiB") as pool:
        for make in (np.empty, np.zeros, doubled):
            with pytest.raises(MemoryError):
                make(MIB)
        full = np.empty(MIB, np.uint8)
        assert (pool.stats().used_bytes, len(pool.allocations), len(pool.gaps)) == (full.size, 1, 0)


@pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="needs a worker thread")
@pytest.mark.parametrize(("position", "error"), [(0, MemoryError), (99, AllocationError)])
def test_a_failure_in_prange_is_never_silent(position, error):
    sizes = np.full(100, 9)
    addresses_in_prange(sizes)
    sizes[position] = MIB
    with pytest.raises(error), use(limit=MIB):
        addresses_in_prange(sizes)


def test_without_a_cap_the_system_takes_over(monkeypatch):
    monkeypatch.setattr("nballoc.system.mapping.largest_request", lambda: 4 * MIB)
    with use(Pool()) as pool:
        small, large = np.arange(9.0), [np.ones(MIB), np.zeros(MIB), doubled(MIB)]
        assert not any(map(pool.owns, large))
        small.resize(MIB, refcheck=False)
    assert (small[8], pool.owns(small), pool.stats().failures) == (8, False, 0)


def test_resize_grows_in_place_and_a_failure_keeps_the_data(make):
    with use(make(limit=64 * MIB)) as allocator:
        array = np.arange(1000.0)
        address = array.ctypes.data
        for count in (1001, 5000, MIB, 1500):
            array.resize(count, refcheck=False)
            allocator.check()
        assert array.ctypes.data == address
        blocker = np.ones(9000)
        array.resize(MIB, refcheck=False)
        with pytest.raises(MemoryError):
            array.resize(GIB, refcheck=False)
    assert (array.sum(), blocker.sum()) == (499_500, 9000)
    allocator.check()


def test_odd_ways_to_make_arrays(make):
    with use(make(debug=True)) as allocator:
        assert np.zeros((0, 3)).shape == pickle.loads(pickle.dumps(np.empty((0, 3)))).shape
        assert doubled(0).size == 0
        assert pickle.loads(pickle.dumps(np.arange(999), 4)).sum() == 498_501
        assert np.fromstring("1 " * 20_000, sep=" ").sum() == 20_000
        assert np.fromstring("", sep=" ").size == 0
        assert np.fromiter(iter(range(9999)), int)[-1] == 9998
        assert np.empty(5, object).tolist() == [None] * 5
    allocator.check()
    assert allocator.stats().allocation_count == 0


@needs_own_memory
def test_zeros_is_right_and_stays_sparse(pool):
    with use(pool):
        np.ones(MIB)
        assert not np.zeros(MIB).any()
        before = resident()
        for _ in range(2):
            np.zeros(4 * GIB, np.uint8)[:: 512 * MIB] = 1
            sparse = np.zeros(4 * GIB, np.uint8)
            assert resident() - before < 32 * MIB
            del sparse


def test_arrays_outlive_block_pool_and_thread():
    def make_arrays():
        with use(Pool()):
            return [np.ones(999), doubled(999)]

    arrays = in_thread(make_arrays)
    gc.collect()
    arrays[0].resize(5000, refcheck=False)
    gc.collect()
    assert [array.sum() for array in arrays] == [999, 1998]
    in_thread(arrays.clear)


def test_closing_a_pool_in_use_falls_back():
    with use(limit=MIB) as pool:
        pool.close()
        assert served_by(pool) == (False, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda: {"allocator": Arena()}, "frees by mark"),
        (lambda: {"allocator": Allocator(device=ExternalDevice(FakeCudaArray()))}, "device memory"),
        (lambda: {"allocator": Pool(alignment=4)}, "alignment"),
        (lambda: {"allocator": "pool"}, "Pool or an Allocator"),
        (lambda: {"allocator": Pool(), "limit": 9}, "either"),
    ],
)
def test_unfit_allocators_are_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nballoc.install(**arguments())


@pytest.mark.slow
def test_a_quiet_exit_with_arrays_in_globals_cycles_and_daemons():
    code = """
        import threading, numba, numpy as np, nballoc
        make = numba.njit(nogil=True)(lambda n: np.ones(n))
        nballoc.install(limit="1 GiB")
        cycle = [np.ones(9), make(9), nballoc.Pool().empty(9), nballoc.Arena().empty(9)]
        cycle.append(cycle)

        def forever():
            while True:
                make(100)

        threading.Thread(target=forever, daemon=True).start()
        print(make(5).sum())
    """
    assert run_script(code) == "5.0\n"


@pytest.mark.slow
def test_functions_from_the_cache_are_served(tmp_path):
    (tmp_path / "user.py").write_text(
        "import sys, numba, numpy as np\n"
        "if sys.argv[1:]:\n"
        "    numba.njit(lambda: np.ones(1))()\n"
        "    import nballoc\n"
        "@numba.njit(cache=True)\n"
        "def make(): return np.ones(3) + 1\n"
        "make()\n"
        "if sys.argv[1:]:\n"
        "    print(nballoc.install().owns(make()), len(make.stats.cache_hits))\n"
    )
    assert [python("user.py", *more, cwd=tmp_path).stdout for more in ("", "x")] == ["", "True 1\n"]


@pytest.mark.slow
def test_numba_statistics_stay_balanced():
    code = """
        import numba, numpy as np, nballoc
        from numba.core.runtime import rtsys
        with nballoc.use():
            numba.njit(lambda: np.ones(9).sum())()
        print(set(rtsys.get_allocation_stats()))
    """
    assert run_script(code, NUMBA_NRT_STATS="1") in ("{1}\n", "{2}\n")


@pytest.mark.slow
def test_unexpected_numba_internals_are_reported():
    code = """
        from numba.core.runtime import context
        context._NRT_MEMINFO_DEFAULT_API = context._NRT_MEMINFO_SAFE_API
        import numpy as np, nballoc
        try:
            nballoc.install()
        except RuntimeError as error:
            print("numba=False" in str(error), nballoc.install(numba=False).owns(np.ones(1)))
    """
    assert run_script(code) == "True True\n"


@pytest.mark.slow
@pytest.mark.skipif(not IS_LINUX, reason="this is about glibc")
def test_other_libraries_keep_their_pages(monkeypatch):
    """Without the arrays to learn from, glibc would unmap such a block at every free."""
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)  # a Dask cluster leaves it set
    code = """
        import ctypes, resource, nballoc
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        nballoc.install()
        faults = []
        for _ in range(6):
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            address = ctypes.c_void_p(libc.malloc(20 << 20))
            ctypes.memset(address, 1, 20 << 20)
            libc.free(address)
            faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
        print(min(faults) < 100 or faults)
    """
    assert run_script(code) == "True\n"
