"""A background thread that is absent during a fork, so that `os.fork` has none to warn of."""

import _thread
import os
import queue
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

from nballoc._locks import call_holding

T = TypeVar("T")
_SECONDS_BETWEEN_LOOKS = 1
_SECONDS_TO_LEAVE = 1  # then the fork goes ahead, which is safe and may warn

_instances: "weakref.WeakSet[BackgroundThread[object]]" = weakref.WeakSet()
_leaving: set[int] = set()  # the native ids of threads that have finished, and may not be gone
fork_lock = threading.RLock()  # no other thread forks while this is held


class BackgroundThread(Generic[T]):
    """Calls `work` with the jobs that have come, in order, and with none once a second.

    A job starts the thread. It ends when `work` returns false, or just before a fork.
    """

    def __init__(self, work: Callable[[list[T]], bool]) -> None:
        self._work = work
        self._jobs: queue.SimpleQueue[T | None] = queue.SimpleQueue()  # `None` ends the thread
        self._is_called = False  # a thread is at work, or on its way
        self._duty: dict[None, int] = {}  # the thread at work; `setdefault` turns a second away
        self._departures = 0
        call_holding(fork_lock, _instances.add, self)

    @property
    def can_be_awaited(self) -> bool:
        """False where waiting for a job would never end, as in some finalizers."""
        return threading.get_ident() != self._duty.get(None) and not sys.is_finalizing()

    def submit(self, job: T) -> None:
        """Takes no lock, and never waits."""
        self._jobs.put(job)
        if not self._is_called:
            self._start()

    def ensure_running(self) -> bool:
        """For one who has waited long. False if there is no thread, and none can be started.

        The thread that was called may be the very one that waits, in a finalizer on its way.
        """
        return bool(self._duty) or self._start()

    def _start(self) -> bool:
        if sys.is_finalizing():
            return False
        is_started = False
        try:
            self._is_called = True
            _thread.start_new_thread(self._run, ())  # `Thread.start` would take locks, and wait
            is_started = True
        except RuntimeError:
            pass
        finally:
            if not is_started:
                self._is_called = False
        return is_started

    def _run(self) -> None:
        if self._duty.setdefault(None, threading.get_ident()) != threading.get_ident():
            return
        self._is_called = True
        try:
            while self._do_batch():
                pass
        finally:
            _forget_the_gone()
            _leaving.add(threading.get_native_id())
            self._departures += 1
            self._duty.clear()
            self._is_called = False
            if not self._jobs.empty():
                self._start()

    def _do_batch(self) -> bool:
        try:
            batch = [self._jobs.get(timeout=_SECONDS_BETWEEN_LOOKS)]
        except queue.Empty:
            return self._work([])
        while not self._jobs.empty():
            batch.append(self._jobs.get())
        jobs = [job for job in batch if job is not None]
        return self._work(jobs) and len(jobs) == len(batch)


def _forget_the_gone() -> None:
    _leaving.difference_update(
        [each for each in _leaving.copy() if not os.path.exists(f"/proc/self/task/{each}")]
    )


def _stop_all() -> None:
    """Python counts the kernel's threads, so this waits until the kernel has dropped ours."""
    instances: list[BackgroundThread[object]] = call_holding(fork_lock, list, _instances)
    called = [(each, each._departures) for each in instances if each._is_called]
    for each, _ in called:
        each._jobs.put(None)
    deadline = time.monotonic() + _SECONDS_TO_LEAVE
    while time.monotonic() < deadline:
        have_left = all(each._departures > before or not each._is_called for each, before in called)
        _forget_the_gone()
        if have_left and not _leaving:
            return
        time.sleep(0.0001)


os.register_at_fork(
    before=fork_lock.acquire, after_in_parent=fork_lock.release, after_in_child=fork_lock.release
)
os.register_at_fork(before=_stop_all, after_in_child=_instances.clear)
