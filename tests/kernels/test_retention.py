import time

import numpy as np
import pytest

from nballoc import Pool, use
from nballoc.system.mapping import process_usage
from tests.support import KIB, MIB, needs_own_memory, resident


def faults():
    return process_usage()[1]


@needs_own_memory
def test_free_pages_above_retain_go_back_without_a_call():
    with use(Pool(retain="16 MiB")):
        before = resident()
        for size in (20 * KIB, MIB, 100 * MIB):
            arrays = [np.ones(size, np.uint8) for _ in range(200 * MIB // size)]
            del arrays
            assert resident() - before < 32 * MIB


@pytest.mark.slow
def test_a_steady_loop_keeps_its_pages_until_it_stops(monkeypatch):
    monkeypatch.setenv("NUMPY_MADVISE_HUGEPAGE", "0")

    def one_round():
        start = faults()
        arrays = [np.ones(40 * MIB, np.uint8) for _ in range(3)]
        del arrays
        return faults() - start

    with use(Pool()) as pool:
        before = resident()
        assert sum([one_round() for _ in range(8)][4:]) < 1000
    deadline = time.monotonic() + 30
    while resident() - before > pool.retain and time.monotonic() < deadline:
        time.sleep(0.1)
    assert resident() - before <= pool.retain
    pool.check()


@pytest.mark.slow
def test_trim_leaves_little_more_than_what_is_live():
    with use(Pool()) as pool:
        pool.trim()
        before = resident()
        kept = [np.ones(160 * KIB, np.uint8) for _ in range(7000)][::100]
        pool.trim()
        assert resident() - before < 70 * 160 * KIB + 8 * MIB
        assert all(array.all() for array in kept)
