"""The options of `numba.njit`, and the switch that reaches all that Numba compiles."""

import pickle

import numba
import numpy as np
import pytest

import nballoc
from tests.optimizer.support import allocations, counting
from tests.support import python, run_script

pytestmark = pytest.mark.slow
ROWS = np.random.default_rng(0).integers(0, 9, (40, 3)).astype(float)


def spread(rows):
    total = 0.0
    for i in numba.prange(len(rows)):
        pair = np.array([rows[i, 0], rows[i, 1]])
        total += np.sort(pair)[i % 2]
    return total


@pytest.mark.parametrize(
    "options",
    [
        {"fastmath": True},
        {"nogil": True},
        {"boundscheck": True},
        {"inline": "always"},
        {"forceinline": True},
        {"error_model": "numpy"},
        {"locals": {"total": numba.float32}},
    ],
    ids=str,
)
def test_options(options):
    assert allocations(spread, ROWS, **options) == 0


def test_the_body_of_prange():
    few, many = (allocations(spread, np.tile(ROWS, (n, 1)), parallel=True) for n in (1, 50))
    assert few == many < 5


def test_signatures():
    for signatures in ("f8(f8[:, :])", ["f8(f8[:, ::1])", "f8(f4[:, ::1])"]):
        function = nballoc.njit(signatures)(spread)
        assert allocations(function, ROWS) == 0
        assert nballoc.explain(function, ROWS).sites[0].kind.name == "THREAD_LOCAL"
        with pytest.raises(TypeError, match="No matching definition"):
            function(ROWS.astype(int))


def test_it_is_a_dispatcher_that_plain_code_calls():
    function = nballoc.njit(spread)
    assert type(function) is type(numba.njit(spread))
    assert allocations(numba.njit(lambda rows: function(rows)), ROWS) == 0


def test_other_shapes_than_the_first():
    function = nballoc.njit(lambda rows: [(row + 1)[-1] for row in rows])
    for columns in (3, 1, 4, 3, 500):
        assert function(np.ones((2, columns)) * columns) == [columns + 1] * 2


def test_it_stays_optimized_in_another_process(tmp_path):
    (tmp_path / "f").write_bytes(pickle.dumps(nballoc.njit(no_heap=True)(lambda n: np.ones(n))))
    result = python("-c", "import pickle; pickle.load(open('f', 'rb'))(1)", cwd=tmp_path)
    assert "HeapAllocationError" in result.stderr


def test_recursion_goes_about_as_deep():
    code = """
        import numba, numpy as np, nballoc
        from llvmlite import ir

        @numba.extending.intrinsic
        def stack_address(_):
            emit = lambda c, b, *_: b.ptrtoint(b.alloca(ir.IntType(8)), ir.IntType(64))
            return numba.int64(), emit

        for jit in (numba.njit, nballoc.njit):
            @jit
            def down(n):
                fixed, variable = np.full(300, n), np.full(n % 7 + 1, n)
                return stack_address() if n == 0 else down(n - 1) + fixed[n % 300] - variable[0]

            print((down(0) - down(1000)) / 1000)
    """
    plain, optimized = map(float, run_script(code).split())
    assert 0 < optimized <= 2 * plain + 64


CACHED = """
import sys, numba, numpy as np, nballoc
from nballoc.optimizer import pipeline
from tests.optimizer.support import counting

def run(jit):
    @jit(cache=True)
    def helper(n):
        return np.full(3, n)

    function = jit(cache=True)(outer)
    globals()["helper"] = helper
    function(2)
    with counting() as counts:
        function(2)
    print(counts.made, len(function.stats.cache_hits))

def outer(n):
    return helper(n)[n]

if "upgraded" in sys.argv:
    pipeline._DIGEST = "another"
if "switch" in sys.argv:
    nballoc.install(optimize=True)
run(nballoc.njit if "optimized" in sys.argv else numba.njit)
"""


def test_the_cache_keeps_optimized_and_plain_code_apart(tmp_path):
    (tmp_path / "user.py").write_text(CACHED)
    runs = "plain", "optimized", "plain", "optimized", "optimized upgraded", "switch", "switch"
    results = [python("user.py", *run.split(), cwd=tmp_path) for run in runs]
    printed = [each.stdout.strip() + each.stderr for each in results]
    assert printed == ["1 0", "0 0", "1 1", "0 1", "0 0", "0 1", "0 1"]


def made_by(call):
    call()
    with counting() as counts:
        call()
    return counts.made


def test_the_switch():
    def middle(n):
        return np.arange(n, n + 3)[n % 3]

    def overloaded(n):
        raise NotImplementedError

    def compile_all():
        @numba.guvectorize("i8, i8[:]", "()->()")
        def vectorized(n, out):
            out[0] = np.arange(n, n + 3)[n % 3]

        @numba.experimental.jitclass([])
        class Methods:
            def __init__(self):
                pass

            def middle(self, n):
                return np.arange(n, n + 3)[n % 3]

        calls = numba.njit(middle), numba.cfunc("i8(i8)")(middle).ctypes, vectorized
        calls += Methods().middle, numba.njit(lambda n: overloaded(n))
        assert [call(4) for call in calls] == [5] * 5
        return [made_by(lambda: call(4)) for call in calls]  # noqa: B023

    numba.extending.overload(overloaded)(lambda n: middle)
    nballoc.install(optimize=True, numpy=False, numba=False)
    try:
        assert compile_all() == [0] * 5
    finally:
        nballoc.uninstall()
    assert compile_all()[:4] == [1] * 4


def test_the_command(tmp_path):
    (tmp_path / "job.py").write_text(
        "import numba, numpy as np\n"
        "function = numba.njit(lambda n: np.full(2, n)[n])\n"
        "print(function(1), 'NRT_MemInfo_alloc' in function.inspect_llvm(function.signatures[0]))\n"
    )
    runs = [
        python("-m", "nballoc", "run", *flag, "job.py", cwd=tmp_path)
        for flag in ([], ["--optimize"])
    ]
    assert [each.stdout for each in runs] == ["1 True\n", "1 False\n"]
