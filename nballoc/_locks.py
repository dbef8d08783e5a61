"""The one lock for Python code. Compiled code has `kernels/spin_lock.py`."""

import functools
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")

_generation = 0  # how many forks have led to this process


class Mutex:
    """A reentrant lock, which a forked child finds free. As a decorator it guards a function.

    Ctrl-C cannot leave it held, which on Python 3.14 it can do to `with lock`.
    """

    def __init__(self) -> None:
        self._locks: dict[int, Any] = {}  # by generation

    @property
    def lock(self) -> Any:
        locks = self._locks
        return locks.get(_generation) or locks.setdefault(_generation, threading.RLock())

    @property
    def is_held_here(self) -> bool:
        return bool(self.lock._is_owned())

    def run(self, function: Callable[..., _T], *arguments: object) -> _T:
        lock = self.lock
        try:
            lock.acquire()
            return function(*arguments)
        finally:
            try:  # noqa: SIM105  (a signal could come within `suppress`)
                lock.release()
            except RuntimeError:  # the signal came during the wait
                pass

    def run_if_free(self, function: Callable[..., _T], *arguments: object) -> _T | None:
        """Do nothing if any thread holds it, even this one. That makes it safe in a finalizer."""
        lock = self.lock
        if lock._is_owned():
            return None
        try:
            return function(*arguments) if lock.acquire(blocking=False) else None
        finally:
            try:  # noqa: SIM105
                lock.release()
            except RuntimeError:  # it was not free
                pass

    def __call__(self, function: Callable[_P, _T]) -> Callable[_P, _T]:
        @functools.wraps(function)
        def guarded(*args: _P.args, **kwargs: _P.kwargs) -> _T:
            return self.run(functools.partial(function, *args, **kwargs))

        return guarded


def renew_mutexes() -> None:
    """For a forked child."""
    global _generation
    _generation += 1
