"""Under `ulimit -v` and `ulimit -d`, a pool goes as far as plain NumPy does."""

import contextlib

import numpy as np
import pytest

import nballoc
from nballoc import AllocationError, Arena, Pool, use
from nballoc.compiler.decorators import routine
from tests.support import GIB, MIB, allow_only, isolated, needs_ulimit

pytestmark = [pytest.mark.slow, needs_ulimit]
LIMITS = ("-v", "-d")


def live_within(option):
    with use(limit=MIB), Arena() as arena:  # so that nothing is left to compile
        arena.empty(1)
    allow_only(option, GIB)
    kept = []
    with use(limit="2 GiB"):
        for step in range(1, 350):
            array = np.empty(step * MIB, np.uint8)
            kept.append(np.ones(100))
        del array
        small = [np.empty(4000, np.uint8) for _ in range(150_000)]
        del small
        assert len(np.empty(750 * MIB, np.uint8))
    assert len(bytes(750 * MIB))  # the pool has left the addresses to others
    with use(Pool()):
        for _ in range(5):
            np.ones(300 * MIB, np.uint8)
        assert len(bytes(750 * MIB))  # also straight after a loop
    for _ in range(500):
        with use(limit=MIB):
            kept.append(np.ones(100))
    for step in range(1, 300):
        with Arena(limit=2 * step * MIB) as arena:
            assert len(arena.empty(2 * step * MIB, np.uint8))


def run_out_of(option):
    pool = nballoc.install(Pool())
    pool.alloc(1)
    allow_only(option, 400 * MIB)
    held = []
    for take in (lambda: pool.alloc(MIB), Pool):
        with pytest.raises(AllocationError, match=f"raise `ulimit {option}`") as caught:
            held.extend(take() for _ in range(10_000))
        assert "allocate 0 B" not in str(caught.value)
    assert pool.stats().used_bytes > 300 * MIB
    exec("def never_cached(value: int) -> int: return value", scope := {"__name__": "new"})
    with contextlib.suppress(MemoryError):
        assert routine(scope["never_cached"])(1) == 1
    with pytest.raises(MemoryError) as caught:
        np.empty(GIB, np.uint8)
    assert f"`ulimit {option}` allows" in caught.value.__notes__[0]


@pytest.mark.parametrize("option", LIMITS)
def test_a_program_that_fits_the_limit_runs(option):
    assert isolated(live_within, option) == ""


@pytest.mark.parametrize("option", LIMITS)
def test_running_out_names_the_limit_and_never_aborts_the_compiler(option):
    assert isolated(run_out_of, option) == ""
