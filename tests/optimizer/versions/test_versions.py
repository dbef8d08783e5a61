"""A call gets the version for its small shapes, however the function is declared or warmed up."""

import threading

import numba
import numpy as np
import pytest
from numba.experimental import jitclass

import nballoc
from nballoc import njit, prange
from nballoc.compiler.extending.locks import compiler_lock
from nballoc.optimizer.versions import server
from nballoc.optimizer.versions.entry import MOST_VERSIONS
from tests.support import run_script

SCALE = 2.0


def spread(ξ):
    out = np.empty(len(ξ))
    for i in prange(len(ξ)):
        d = ξ[i] - ξ[0]
        d[0] = 1
        out[i] = SCALE * np.sum(d * d)
    return out


def kernel(x, out):
    d = x - x[0]
    d[0] = 1
    out[0] = SCALE * np.sum(d * d)


def points(width):
    return np.arange(40.0 * width).reshape(40, width) % 7


def reasons(function, *arguments):
    return " ".join(site.reason for site in nballoc.explain(function, *arguments).sites)


@pytest.fixture
def made():
    """Gives the first byte of the key of each version that has been compiled since it last did."""
    njit(spread)  # the self-test has a version of its own
    known = set(server.libraries)

    def since():
        new = [name for name in server.libraries if name not in known]
        known.update(new)
        return [bytes.fromhex(name.rpartition(".")[2])[0] for name in new]

    return since


def check(function, *widths):
    for width in widths:
        np.testing.assert_equal(function(points(width)), spread(points(width)))


@pytest.mark.parametrize("signature", [None, "f8[:](f8[:, :])"])
def test_each_small_width_is_compiled_once(signature, made):
    check(njit(signature, nogil=True)(spread), 2, 3, 40, 3, 2, 17)
    assert made() == [2, 3]


def test_their_number_is_bounded(made):
    check(njit(spread), *range(1, 12), 1, 11)
    assert made() == list(range(1, MOST_VERSIONS + 1))


def test_a_version_keeps_the_globals_of_its_function(made, monkeypatch):
    function, before = njit(spread), spread(points(3))
    function(points(2))
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    np.testing.assert_equal(function(points(3)), before)
    function.recompile()
    check(function, 3)
    assert made() == [2, 3, 3]


def test_an_integer_argument_is_a_size_and_errors_are_numbas(made):
    @njit
    def fill(out, size):
        for i in range(len(out)):
            out[i] = np.ones(size)

    fill(np.empty((5, 3)), 3)
    for size, message in (2, "cannot assign slice of shape"), (-1, "negative dimensions"):
        with pytest.raises(ValueError, match=message):
            fill(np.empty((5, 3)), size)
    assert len(made()) == 2


def test_a_constant_size_changes_no_bits(made):
    def roots(x, size):
        out = np.empty(len(x))
        for i in range(len(x)):
            out[i] = np.sum(np.full(size, x[i])[::-1].copy()) ** (1 / size)
        return out

    x = np.random.default_rng(0).random(20_000)
    np.testing.assert_equal(njit(roots)(x, 2), numba.njit(roots)(x, 2))
    assert made() == [2]


def test_a_version_prints_and_raises_with_values(made, capsys):
    @njit
    def check_rows(x):
        for i in range(len(x)):
            d = x[i] + 1
            d[0] = 0
            print(np.sum(d))
            if i:
                raise ValueError("row", i, d[1])

    with pytest.raises(ValueError, match=r"\('row', 1, 4.0\)"):
        check_rows(points(2))
    assert (made(), capsys.readouterr().out) == ([2], "2.0\n4.0\n")


def test_a_gufunc_gets_versions(made):
    nballoc.install(optimize=True)
    try:
        gufunc = numba.guvectorize(["void(f8[:], f8[:])"], "(n)->()")(kernel)
    finally:
        nballoc.uninstall()
    for x in points(3), points(4)[:, ::-1], np.ones((10_000, 3)), points(30):
        np.testing.assert_equal(gufunc(x), SCALE * (1 + np.sum((x - x[:, :1]) ** 2, axis=1)))
    assert made() == [3, 4]
    assert "24 B live in registers" in reasons(gufunc, points(3))
    assert "registers" not in reasons(gufunc, points(30), np.empty(40))
    with pytest.raises(TypeError, match="operands"):
        nballoc.explain(gufunc)


def test_explain_describes_the_version_that_would_run(made):
    assert "small constant size" in reasons(spread, points(30))
    assert "small constant size" not in reasons(spread, points(3))
    assert "24 B live in registers" in reasons(spread, points(3))
    assert not made()


def test_explain_takes_a_method_bound_or_not():
    @jitclass([("x", numba.float64[::1])])
    class Holder:
        def __init__(self, x):
            self.x = x

        def shifted(self, by):
            return self.x + by

    holder = Holder(np.ones(3))
    unbound = reasons(Holder.shifted, holder, 1), reasons(type(holder).shifted, holder, 1)
    assert unbound == (reasons(holder.shifted, 1),) * 2
    assert "it is returned" in unbound[0]


def test_compiled_callers_never_compile(made):
    function = njit(spread)
    check(numba.njit(lambda x: function(x)), 3)
    assert not made()


def test_threads_share_one_version(made):
    function, results = njit("f8[:](f8[:, ::1])", nogil=True)(spread), []
    threads = [threading.Thread(target=lambda: results.append(function(points(3)))) for _ in "abcd"]
    for step in threading.Thread.start, threading.Thread.join:
        list(map(step, threads))
    np.testing.assert_equal(results, [spread(points(3))] * 4)
    assert made() == [3]


def test_the_general_version_runs_if_none_can_be_made(made, monkeypatch):
    def fail(error):
        def compile_(*_):
            raise error

        monkeypatch.setattr(server, "_compile", compile_)

    function = njit(spread)
    fail(RuntimeError("no luck"))
    with pytest.warns(RuntimeWarning, match="no luck"):
        check(function, 2, 2)
    fail(KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        function(points(3))
    monkeypatch.undo()
    monkeypatch.setattr(server, "_PATIENCE_SECONDS", 0.01)
    with compiler_lock:
        thread = threading.Thread(target=check, args=(function, 4))
        thread.start()
        thread.join()
    check(function, 2, 3, 4)
    assert made() == [3]


_CACHED = """
import numpy as np
from nballoc import njit, prange

@njit(cache=True, parallel=True)
def spread(x):
    out = np.empty(len(x))
    for i in prange(len(x)):
        out[i] = np.sum((x[i] - x[0]) ** 2)
    return out
"""


@pytest.mark.slow
def test_a_parallel_loop_has_versions_and_the_cache_keeps_them(tmp_path):
    (tmp_path / "cached.py").write_text(_CACHED)
    script = f"""
        import sys
        sys.path.insert(0, {str(tmp_path)!r})
        import numpy as np
        from cached import spread
        from nballoc.optimizer.versions import server
        compiled, compile_ = [], server._compile
        server._compile = lambda *all: compiled.append(all[2][0]) or compile_(*all)
        for width in WIDTHS:
            x = np.arange(100.0 * width).reshape(100, width)
            assert np.array_equal(spread(x), np.sum((x - x[0]) ** 2, axis=1))
        print(compiled, len(spread.stats.cache_hits))
    """
    threads = {"NUMBA_NUM_THREADS": "3", "NUMBA_THREADING_LAYER": "workqueue"}
    assert run_script(script.replace("WIDTHS", "2, 3"), **threads) == "[2, 3] 0\n"
    assert run_script(script.replace("WIDTHS", "3, 4, 2"), **threads) == "[4] 1\n"
