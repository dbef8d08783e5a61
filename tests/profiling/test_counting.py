"""Counts and bytes are exact, and belong to the right line."""

import importlib
import linecache
import os
import sys
import threading
import tracemalloc

import numba
import numpy as np
import pytest

import nballoc
from tests.optimizer.support import counting
from tests.support import MIB, in_threads, isolated, needs_fork, python, resident

pytestmark = pytest.mark.slow


def by_source(profile, *figures):
    return {
        linecache.getline(each.filename, each.line).strip(): tuple(
            getattr(each, f) for f in figures
        )
        for each in profile.lines
    }


def test_numpy_lines_and_the_peak():
    earlier = np.empty(999)
    with nballoc.profile() as profile:
        first = np.empty(1000)
        second = np.empty_like(first)
        del first, earlier
        kept = [np.empty(10) for _ in range(3)]
        assert profile.count == 5
    assert by_source(profile, "count", "nbytes", "peak_bytes", "live_bytes", "compiled") == {
        "kept = [np.empty(10) for _ in range(3)]": (3, 240, 0, 240, False),
        "first = np.empty(1000)": (1, 8000, 8000, 0, False),
        "second = np.empty_like(first)": (1, 8000, 8000, 8000, False),
    }
    del second, kept
    assert (profile.peak_bytes, profile.live_bytes, profile.lines[0].count) == (16000, 8240, 3)


@pytest.mark.parametrize("make", [lambda: None, nballoc.Pool, nballoc.Allocator])
def test_live_bytes_agree_with_tracemalloc(make):
    def job():
        grown = np.arange(10.0)
        grown.resize(5000, refcheck=False)
        return grown, np.sort(np.random.rand(300, 7), axis=0).T.copy(), np.fromiter(range(999), int)

    if allocator := make():
        nballoc.install(allocator)
    tracemalloc.start()
    try:
        with nballoc.profile() as profile:
            arrays = job()
        traces = tracemalloc.take_snapshot().traces
    finally:
        tracemalloc.stop()
        nballoc.uninstall()
    traced = sum(each.size for each in traces if each.domain == np.lib.tracemalloc_domain)
    assert profile.live_bytes == traced == sum(each.nbytes for each in arrays)


def test_many_arrays_that_die_in_any_order():
    with nballoc.profile() as profile:
        arrays = dict(enumerate(np.empty(n % 50 + 1, np.int8) for n in range(20_000)))
        for key in list(arrays)[::-3] + list(arrays)[::7]:
            arrays.pop(key, None)
    assert profile.live_bytes == sum(each.nbytes for each in arrays.values())


@numba.njit
def scaled(n):
    ones = np.ones(n)
    return ones * 2


@numba.njit(nogil=True)
def total(n):
    result = 0.0
    for i in range(n):
        result += np.cumsum(scaled(i))[-1:].sum()
    return result


EXPECTED = {
    "ones = np.ones(n)": (10, 360, True),
    "return ones * 2": (10, 360, True),
    "result += np.cumsum(scaled(i))[-1:].sum()": (10, 360, True),
}


@pytest.mark.parametrize("is_served", [False, True])
def test_compiled_lines_agree_with_numbas_counters(is_served, pool):
    expected = total(10)
    with nballoc.use(pool, numba=is_served), nballoc.profile() as warm:
        total(10)
        with counting() as counts, nballoc.profile() as profile:
            assert total(10) == expected
    assert by_source(profile, "count", "nbytes", "compiled") == EXPECTED
    assert (profile.count, profile.live_bytes, warm.count) == (counts.made, 0, 60)
    assert {each.function for each in profile.lines} == {"scaled", "total"}


def test_a_function_is_left_as_it_was_found():
    function = numba.njit("f8[:](i8)")(scaled.py_func)
    before = dict(function.overloads), function.stats
    with nballoc.profile() as profile:
        function(np.int32(3))
        with pytest.raises(TypeError, match="No matching definition"):
            function("3")
    assert sum(each.count for each in profile.lines if each.compiled) == 2
    assert (dict(function.overloads), function.stats) == before
    assert function(3).tolist() == [2, 2, 2]


def test_compiling_is_not_counted():
    table = np.arange(9.0)
    with nballoc.profile() as profile:
        numba.njit(lambda n: np.sort(table * n)[:2].sum())(3)
    assert (profile.count, profile.nbytes) == (2, 144)


def test_threads_and_prange():
    @numba.njit(parallel=True)
    def in_parallel(n):
        result = 0.0
        for _ in numba.prange(n):
            result += total(10)
        return result

    with nballoc.profile() as profile:
        in_threads(lambda _: [total(10) for _ in range(500)], 4)
        in_parallel(1000)
    found = by_source(profile, "count")
    assert [found[line] for line in EXPECTED] == [(30_000,)] * 3
    assert profile.live_bytes == 0


def test_what_numba_leaks_is_alive_at_the_end():
    def raising(n):
        scratch = np.ones(n)
        return scratch[1 // (n - 1000)]

    for jit, leaked in ((numba.njit, 8000), (nballoc.njit, 0)):
        with nballoc.profile() as profile, pytest.raises(ZeroDivisionError):
            jit(raising)(1000)
        assert by_source(profile, "count", "live_bytes") == {"scratch = np.ones(n)": (1, leaked)}


SIZE = 3


def test_a_changed_global_changes_no_result(monkeypatch):
    function = numba.njit(lambda: np.ones(SIZE))
    function()
    monkeypatch.setitem(globals(), "SIZE", 4)
    with nballoc.profile() as profile:
        assert len(function()) == 3
    line = "function = numba.njit(lambda: np.ones(SIZE))"
    assert by_source(profile, "nbytes", "compiled") == {line: (24, True)}


def test_recursion_generators_methods_and_gufuncs():
    @numba.njit
    def down(n):
        return 0 if n == 0 else len(np.empty(n, np.int8)) + down(n - 1)

    @numba.njit
    def rows(n):
        for i in range(n):
            yield np.empty(i, np.int16)

    @numba.experimental.jitclass([])
    class Maker:
        def __init__(self):
            pass

        def make(self):
            return np.empty(5, np.int32)

    @numba.guvectorize("i8, f8[:]", "()->()")
    def vectorized(n, out):
        out[0] = np.ones(n).sum()

    sizes, out = np.array([1, 2, 3]), np.empty(3)
    with nballoc.profile() as profile:
        down(4), list(rows(3)), Maker().make()
        vectorized(sizes, out)
    assert by_source(profile, "count", "nbytes") == {
        "return 0 if n == 0 else len(np.empty(n, np.int8)) + down(n - 1)": (4, 10),
        "yield np.empty(i, np.int16)": (3, 6),
        "return np.empty(5, np.int32)": (1, 20),
        "vectorized(sizes, out)": (3, 48),
        "down(4), list(rows(3)), Maker().make()": (0, 0),  # only an object
    }


def test_profiles_overlap_and_blocks_open_inside(pool):
    with nballoc.use(pool):  # the first block makes arrays of nballoc's own
        pass
    first, second = nballoc.profile(), nballoc.profile()
    outer = first.__enter__()
    with nballoc.use(pool):
        one = np.empty(1)
        inner = second.__enter__()
    two = np.empty(2)
    first.__exit__(None, None, None)
    del one, two
    np.empty(4)
    second.__exit__(None, None, None)
    assert [(each.nbytes, each.live_bytes) for each in (outer, inner)] == [(24, 24), (48, 0)]


def test_memory_does_not_grow_with_the_allocations(request):
    count = 10**9 if request.config.getoption("--long") else 10**7

    @numba.njit
    def churn(n):
        for i in range(n):
            np.empty(i % 7)

    with nballoc.profile() as profile:
        churn(1)
        before = resident()
        churn(count - 1)
        assert resident() - before < MIB
    assert profile.count == count


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_while_another_thread_counts():
    with nballoc.profile():
        total(1)
        thread = threading.Thread(target=lambda: [total(300) for _ in range(3000)])
        thread.start()
        for _ in range(20):
            if not (child := os.fork()):
                os._exit(len(np.empty(3)))
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
        thread.join()


EARLY = """
import numba, numpy as np

@numba.njit(cache=True)
def make(n):
    return np.ones(n)

@numba.guvectorize("i8, f8[:]", "()->()")
def vectorized(n, out):
    out[0] = np.ones(n).sum()

@numba.njit
def listed(n):
    return len([i for i in range(n) if i % 2])

kept = make(1), listed(3)
import nballoc

with nballoc.use(limit="1 MiB") as pool, nballoc.profile() as profile:
    inside = make(9)
    vectorized(np.array([5]))
    print(pool.owns(inside), listed(10**6), end=" ")
    try:
        make(10**7)
    except MemoryError:
        print("capped", end=" ")
    del inside, kept
print(pool.stats().allocation_count, pool.owns(make(9)), len(make.stats.cache_hits), end=" ")
print([(each.line, each.nbytes) for each in profile.lines if each.compiled], profile.live_bytes)
"""


def test_code_from_before_the_import_and_from_the_cache(tmp_path):
    (tmp_path / "user.py").write_text(EARLY)
    for hits in (0, 1):
        result = python("-W", "error", "user.py", cwd=tmp_path)
        expected = f"True 500000 capped 0 False {hits} [(6, 72), (21, 40), (14, 0)] 0\n"
        assert (result.stdout, result.stderr) == (expected, "")


def test_a_profile_keeps_no_global_of_the_program_alive():
    namespace = {"np": np, "__name__": "program"}
    exec("def total(n): return np.ones(n).sum()", namespace)
    with nballoc.profile() as profile:
        namespace["large"] = np.empty(MIB, np.uint8)
        assert numba.njit(namespace["total"])(3) == 3
        del namespace["large"]
    assert profile.live_bytes < MIB <= profile.peak_bytes


def count_after_a_subinterpreter():
    name = "_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters"
    interpreters = importlib.import_module(name)
    interpreters.destroy(interpreters.create())

    @numba.guvectorize("i8, f8[:]", "()->()", target="parallel")
    def on_workers(n, out):
        out[0] = np.ones(n).sum()

    without_gil = numba.cfunc("f8(i8)")(lambda n: np.ones(n).sum()).ctypes
    sizes, out = np.full(100, 2), np.empty(100)
    with nballoc.profile() as profile:
        without_gil(3)
        on_workers(sizes, out)
    print(profile.count, profile.nbytes)


def test_code_without_the_gil_after_a_subinterpreter():
    assert isolated(count_after_a_subinterpreter) == "101 1624\n"
