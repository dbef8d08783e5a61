"""As much of other systems as Linux can stand in for."""

from unittest import mock

import numpy as np
import pytest
from numba import njit

import nballoc
from nballoc import system
from nballoc.cli.main import main
from nballoc.kernels import tables
from tests.stress import traffic, workout
from tests.support import IS_LINUX, MIB, call_of, isolated, run_script

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not IS_LINUX, reason="only Linux stands in for other systems"),
]

THREADS = {"NUMBA_NUM_THREADS": str(traffic.THREADS), "NUMBA_THREADING_LAYER": "workqueue"}


def run_after(stand_in, function, **environment):
    code = f"from tests.system import stand_ins; stand_ins.{stand_in}(); {call_of(function)}"
    return run_script(code, **environment)


def work_as_on_macos():
    from tests.system.stand_ins import PAGE, RESIDENT

    assert (system.native.__name__, tables.PAGE) == ("nballoc.system.macos", PAGE)
    assert system.resident_bytes() == RESIDENT
    workout.everything()
    traffic.run_all(200_000, 0)
    with nballoc.Pool() as pool:
        assert pool._heap["threads.gates_open"]
        for nbytes in (PAGE + 1, 40 * MIB + 4096):
            pool.empty(nbytes, np.uint8)[:] = 1
            assert not pool.zeros(nbytes, np.uint8).any()
            assert pool.trim() % PAGE == 0
        allocate = njit(lambda pool: pool.alloc(1).handle)
        allocate(pool)
        assert "fence seq_cst" in allocate.inspect_llvm(allocate.signatures[0])
    with pytest.raises(OSError, match="LocalService"):
        nballoc.serve()


def test_macos():
    assert set(run_after("be_macos", work_as_on_macos, **THREADS).split()) == {"workqueue"}


def work_without_membarrier():
    with mock.patch.object(system, "enable_barrier", return_value=False):
        assert not nballoc.Pool()._heap["threads.gates_open"]
    workout.everything()
    traffic.run_all(200_000, 0)


def test_linux_without_membarrier():
    assert set(isolated(work_without_membarrier, **THREADS).split()) == {"workqueue"}


def work_on_an_unknown_system():
    def total(n):
        return (np.ones(n) + 1).sum()

    assert all(getattr(nballoc, name) for name in nballoc.__all__)
    assert nballoc.njit(total)(3) == 6
    assert nballoc.explain(total, 3).sites
    assert nballoc.plan(nballoc.Lifetimes([0, 1, 2], [2, 3, 4], [64, 64, 64])).peak == 128
    refused = "Pool Arena Allocator SharedDevice LocalService install serve use profile record"
    for name in refused.split():
        with pytest.raises(OSError, match=r"this is plan9.*njit"), getattr(nballoc, name)():
            pass
    assert main(["run", __file__]) == 2


def test_an_unknown_system():
    code = "import sys; sys.stderr = sys.stdout; from tests.system import stand_ins"
    output = run_script(f"{code}; stand_ins.be_unknown(); {call_of(work_on_an_unknown_system)}")
    assert output.startswith("nballoc: the allocators")
