"""The first use of the optimizer in a process: its self-test, and Numba's switches."""

import pytest

from tests.support import run_script

pytestmark = pytest.mark.slow

USE = """
    import warnings, numba, numpy as np, nballoc
    from nballoc.compiler import assumptions
    from nballoc.compiler.extending import compilations
    from nballoc.optimizer.analysis import convention, runtime, webs
    compiled = []
    compilations.on_start.append(lambda each: compiled.append(each.function.__name__))
    {}
    with warnings.catch_warnings(record=True, action="always") as caught:
        warnings.simplefilter("ignore", numba.NumbaWarning)
        functions = [nballoc.njit(lambda n: np.ones(2)[n]) for _ in range(2)]
        assert [each(1) for each in functions] == [1, 1]
    is_plain = "NRT_MemInfo_alloc" in functions[1].inspect_llvm(functions[1].signatures[0])
    print("plain" if is_plain else "optimized", compiled.count("_canary"), len(caught))
    print(*(each.message for each in caught))
"""


@pytest.mark.parametrize(
    "sabotage",
    [
        "from numba.np import arrayobj; arrayobj.extents_may_overlap = lambda *other: True",
        "assumptions.meminfo.MEMINFO_FIELDS = assumptions.meminfo.MEMINFO_FIELDS[::-1]",
        "from numba.parfors import parfor_lowering; del parfor_lowering.ParforLower",
    ],
)
def test_an_unknown_numba_gets_one_warning_and_plain_code(sabotage):
    assert run_script(USE.format(sabotage)).startswith("plain 0 1\n")


@pytest.mark.parametrize(
    "sabotage",
    [
        "convention.RESULT = '%result'",
        "from nballoc.optimizer.ir import function; function._INCOMING = None",
        "from nballoc.optimizer.analysis import usage; usage.Usage.before = lambda *_: []",
    ],
    ids=["a name that differs", "text that cannot be read", "a wrong result"],
)
def test_the_canary_finds_what_signatures_do_not_show(sabotage, tmp_path):
    printed = run_script(USE.format(sabotage), NUMBA_CACHE_DIR=str(tmp_path))
    assert printed.startswith("plain 1 1\n")
    assert "self-test" in printed


def test_the_canary_is_compiled_once(tmp_path):
    runs = [run_script(USE.format(""), NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert runs == ["optimized 1 0\n\n", "optimized 0 0\n\n"]


def test_threads_that_start_together_join_once(tmp_path):
    code = """
        import threading, numpy as np, nballoc
        from numba.core.typed_passes import BaseNativeLowering
        from tests.support import in_threads

        before, barrier = BaseNativeLowering.run_pass, threading.Barrier(4)

        def work(n):
            barrier.wait()
            return nballoc.njit(no_heap=True)(lambda n: np.ones(4)[n])(n)

        print(in_threads(work, 4), BaseNativeLowering.run_pass.__wrapped__ is before)
    """
    assert run_script(code, NUMBA_CACHE_DIR=str(tmp_path)) == "[1.0, 1.0, 1.0, 1.0] True\n"


def test_numbas_profiling_gives_one_warning_that_names_the_way_out():
    printed = run_script(USE.format(""), NUMBA_ENABLE_PROFILING="1")
    assert printed.startswith("plain 0 1\n")
    assert "NUMBA_ENABLE_PROFILING" in printed
    assert "NUMBA_DEBUGINFO=0" in printed
    printed = run_script(USE.format(""), NUMBA_ENABLE_PROFILING="1", NUMBA_DEBUGINFO="0")
    assert printed.split()[::2] == ["optimized", "0"]


def test_with_the_jit_disabled():
    code = """
        import nballoc
        for jit in (nballoc.njit, nballoc.njit("i8(i8)", cache=True), nballoc.njit(no_heap=True)):
            print(type(jit(lambda n: n)).__name__)
        try:
            nballoc.explain(lambda n: n, 1)
        except RuntimeError as error:
            print("NUMBA_DISABLE_JIT" in str(error))
    """
    assert run_script(code, NUMBA_DISABLE_JIT="1") == "function\n" * 3 + "True\n"
