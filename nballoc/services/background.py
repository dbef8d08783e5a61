"""A background thread that is absent during a fork, so that `os.fork` has none to warn of."""

import _thread
import queue
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

from nballoc.system import forks

T = TypeVar("T")
_IDLE_SECONDS = 1
_SECONDS_TO_STOP = 1  # then the fork goes ahead, which is safe and may warn

_instances: "weakref.WeakSet[BackgroundThread[object]]" = weakref.WeakSet()
_exiting: set[int] = set()  # the CPU clocks of threads that have finished, and may not be gone


class _Stop(queue.SimpleQueue[None]):
    """A job that ends the thread, which answers on it as its last act."""


class BackgroundThread(Generic[T]):
    """Calls `work` with the jobs that have come, in order, and with none once a second.

    A job starts the thread. It ends when `work` returns false, or just before a fork.
    """

    def __init__(self, work: Callable[[list[T]], bool]) -> None:
        self._work = work
        self._jobs: queue.SimpleQueue[T | _Stop] = queue.SimpleQueue()
        self._is_started = False  # a thread is at work, or on its way
        self._ident: dict[None, int] = {}  # the thread at work; `setdefault` turns a second away
        forks.exclusion.run(_instances.add, self)

    @property
    def can_be_awaited(self) -> bool:
        """False where waiting for a job would never end, as in some finalizers."""
        return threading.get_ident() != self._ident.get(None) and not sys.is_finalizing()

    def submit(self, job: T | _Stop) -> None:
        """Takes no lock, and never waits."""
        self._jobs.put(job)
        if not self._is_started:
            self._start()

    def ensure_running(self) -> bool:
        """For one who has waited long. False if there is no thread, and none can be started.

        The thread that was started may be the very one that waits, in a finalizer on its way.
        """
        return bool(self._ident) or self._start()

    def _start(self) -> bool:
        if sys.is_finalizing():
            return False
        succeeded = False
        try:
            self._is_started = True
            _thread.start_new_thread(self._run, ())  # `Thread.start` would take locks, and wait
            succeeded = True
        except RuntimeError:
            pass
        finally:
            if not succeeded:
                self._is_started = False
        return succeeded

    def _run(self) -> None:
        if self._ident.setdefault(None, threading.get_ident()) != threading.get_ident():
            return
        self._is_started = True
        stops: list[_Stop] = []
        try:
            while self._do_batch(stops) and not stops:
                pass
        finally:
            _forget_exited()
            _exiting.add(time.pthread_getcpuclockid(threading.get_ident()))
            self._ident.clear()
            self._is_started = False
            for stop in stops:
                stop.put(None)
            if not self._jobs.empty():
                self._start()

    def _do_batch(self, stops: list[_Stop]) -> bool:
        try:
            batch = [self._jobs.get(timeout=_IDLE_SECONDS)]
        except queue.Empty:
            return self._work([])
        while not self._jobs.empty():
            batch.append(self._jobs.get())
        stops += [job for job in batch if isinstance(job, _Stop)]
        return self._work([job for job in batch if not isinstance(job, _Stop)])


def _forget_exited() -> None:
    for clock in _exiting.copy():
        try:
            time.clock_gettime(clock)
        except OSError:  # a thread's clock ends with the thread
            _exiting.discard(clock)


@forks.before
def _stop_all() -> None:
    deadline = time.monotonic() + _SECONDS_TO_STOP
    instances: list[BackgroundThread[object]] = forks.exclusion.run(list, _instances)
    for each in instances:
        if each._is_started:
            each.submit(stop := _Stop())
            with suppress(queue.Empty):
                stop.get(timeout=max(deadline - time.monotonic(), 0))
    # `os.fork` counts the kernel's threads. One outlasts its Python code by some microseconds,
    # and before Python 3.13 not even `Thread.join` waits for that.
    while _exiting and time.monotonic() < deadline:
        time.sleep(0.0001)
        _forget_exited()


forks.in_child(_instances.clear)
