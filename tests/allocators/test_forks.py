"""A fork while another thread makes its first calls. Each case needs a new interpreter."""

import faulthandler
import os
import sys
import threading
import time
import warnings

import numba
import numpy as np
import pytest
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUTarget

import nballoc
from nballoc._locks import Mutex
from nballoc.system import forks
from tests.support import isolated, needs_fork

pytestmark = [pytest.mark.slow, needs_fork]


def succeeds_in_a_child(function):
    warnings.filterwarnings("ignore", ".*use of fork")
    if (child := os.fork()) == 0:
        faulthandler.dump_traceback_later(200, exit=True)
        try:
            function()
            os._exit(0)
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def allocate():
    with nballoc.use(nballoc.Pool()) as pool, nballoc.LocalService(pool).put(np.ones(3)):
        assert pool.owns(np.ones(100))


def optimize():
    assert nballoc.njit(lambda n: (np.ones(n) + 1).sum())(3) == 6


def fork_during(function, seconds):
    first_calls = globals()[function]
    thread = threading.Thread(target=first_calls)
    thread.start()
    time.sleep(seconds)
    assert succeeds_in_a_child(first_calls)
    thread.join()


@pytest.mark.parametrize(("function", "seconds"), [("allocate", 0.1), ("optimize", 0.01)])
def test_a_child_repeats_the_first_calls(function, seconds):
    isolated(fork_during, function, seconds)


def fork_past_a_stalled_thread():
    forks._SECONDS_OF_PATIENCE = 0.05
    mutex, has_locks, has_forked = Mutex(), threading.Event(), threading.Event()
    # A thread holds the second while it waits for the first, as it makes its first dispatcher.
    locks = [global_compiler_lock, vars(CPUTarget)["_toplevel_target_context"]._lock]
    if sys.version_info < (3, 12):
        locks.append(nballoc.BufferAllocation.maybe_live_out.lock)

    def stall():
        for lock in locks:
            lock.acquire()
        has_locks.set()
        has_forked.wait()

    def child():
        done = []
        mutex.run_if_free(lambda: done.append(numba.njit(lambda: 7)()))
        assert done == [7]
        if sys.version_info < (3, 12):
            assert nballoc.BufferAllocation.maybe_live_out.lock.acquire(blocking=False)

    threading.Thread(target=mutex.run, args=[stall]).start()
    has_locks.wait()
    try:
        assert succeeds_in_a_child(child)
    finally:
        has_forked.set()


def test_a_thread_that_waits_for_the_fork_does_not_stop_it():
    isolated(fork_past_a_stalled_thread)


def fork_while_a_plugin_loads():
    sys.loading, sys.forked = threading.Event(), threading.Event()
    threading.Thread(target=nballoc.get_allocator, args=["slow"]).start()
    sys.loading.wait()

    def child():
        sys.forked.set()
        assert nballoc.get_allocator("slow") == "the allocator"

    try:
        assert succeeds_in_a_child(child)
    finally:
        sys.forked.set()


def test_a_child_loads_a_plugin_that_was_half_imported(tmp_path):
    (tmp_path / "slow_plugin.py").write_text(
        "import sys\nsys.loading.set()\nsys.forked.wait()\ndef make(): return 'the allocator'\n"
    )
    (info := tmp_path / "slow-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: slow\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[nballoc.allocators]\nslow = slow_plugin:make\n")
    isolated(fork_while_a_plugin_loads, PYTHONPATH=str(tmp_path))
