import contextlib
import re
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import njit

from nballoc import Pool
from nballoc.kernels import tables
from tests.support import MIB, in_thread, in_threads, needs_fork, python, run_script


@njit(nogil=True)
def churn(allocator, rounds):
    for i in range(rounds):
        piece = allocator.alloc(i % 2000)
        piece.view(np.uint8)[:] = allocator.zeros(1)[0]
        allocator.free(piece)


@njit(nogil=True)
def free_all(allocator, handles):
    return sum([allocator.free(handle) for handle in handles])


@njit
def allocate_many(allocator, count):
    return np.array([allocator.alloc(64).handle for _ in range(count)])


def test_racing_frees_take_each_piece_once(allocator):
    handles = allocate_many(allocator, 300_000)
    free_all(allocator, handles[:0])
    assert sum(in_threads(lambda _: free_all(allocator, handles), 4)) == len(handles)


def test_threads_that_take_turns_get_rows_in_different_cache_lines(pool):
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        turns = [each.submit(pool.alloc, 64).result() for each in (one, other) * 300]
        pool.check()
    rows = np.array([piece.handle & tables.ROW_MASK for piece in turns])
    lines = rows * tables.HALF_BYTES // tables.CACHE_LINE
    assert not set(lines[2::2]) & set(lines[3::2])
    pool.check()


def test_arrays_die_on_another_thread(allocator):
    arrays = in_thread(lambda: [allocator.empty(n) for n in range(500)])
    in_thread(arrays.clear)
    assert allocator.stats().allocation_count == 0


def test_a_cache_is_returned_when_its_thread_ends(pool):
    in_threads(lambda _: pool.free(pool.alloc(1000)), 3)
    deadline = time.monotonic() + 10  # `join` returns just before the thread has ended
    while pool.stats().cached_bytes and time.monotonic() < deadline:
        time.sleep(0.01)
    assert pool.stats().cached_bytes == 0


def test_more_live_threads_than_slots_hold_nothing_back():
    pool, count = Pool(limit=8 * MIB), 150
    barrier = threading.Barrier(count, action=lambda: pool.free(pool.alloc(8 * MIB)))

    def work(_):
        for piece in [pool.alloc(1000) for _ in range(20)]:
            pool.free(piece)
        return barrier.wait()

    assert len(set(in_threads(work, count))) == count
    pool.check()


def test_closing_under_running_threads_is_an_error_and_no_crash(make):
    churn(make(), 1)
    for _ in range(10):
        allocator = make()

        def work(seed, allocator=allocator):
            if not seed:
                time.sleep(0.01)
                return allocator.close()
            with contextlib.suppress(ValueError):
                return churn(allocator, 10**9)
            return None

        assert in_threads(work, 3) == [None] * 3


@needs_fork
@pytest.mark.slow
def test_fork_while_another_thread_allocates():
    code = """
        import os, threading, warnings, numba, nballoc
        warnings.simplefilter("ignore", DeprecationWarning)
        pool = nballoc.Pool()
        mine, stop = pool.zeros(10), pool.zeros(1)

        @numba.njit(nogil=True)
        def spin(pool, stop):
            while not stop[0]:
                pool.free(pool.alloc(5_000_000))
                pool.empty(10)

        spin(pool, mine + 1), pool.check()
        thread = threading.Thread(target=spin, args=(pool, stop))
        thread.start()
        for _ in range(20):
            if (child := os.fork()) == 0:
                mine[:] = 1
                pool.empty(10**6), pool.check()
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        stop[0] = 1
        thread.join()
        print(mine.sum())
    """
    assert run_script(code) == "0.0\n"


@pytest.mark.slow
def test_an_error_lost_on_a_worker_is_a_warning_at_the_latest():
    code = """
        import numba, nballoc

        @numba.njit(parallel=True)
        def fail_on_a_worker(pool):
            for i in numba.prange(2):
                pool.empty(i * 10**6)

        kept = nballoc.Pool(limit=2**20)
        fail_on_a_worker(kept)
        fail_on_a_worker(nballoc.Pool(limit=2**21))
    """
    errors = python("-c", textwrap.dedent(code), NUMBA_NUM_THREADS="2").stderr
    assert re.findall(r"prange worker failed.*limit (. MiB)", errors) == ["2 MiB", "1 MiB"]


def test_a_thread_that_frees_anothers_pieces_takes_its_tag_away():
    pool = Pool()
    for _ in range(40):  # more often than a thread gets a new tag
        pieces = [pool.alloc(100).handle for _ in range(3)]
        assert in_thread(lambda first=pieces[0]: pool.free(first))
        assert list(map(pool.free, pieces)) == [False, True, True]
    assert pool.stats().allocation_count == 0
    pool.check()
