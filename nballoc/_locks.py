"""Locks that Ctrl-C cannot leave held. On Python 3.14 it can do that to `with lock`."""

import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")


def call_holding(lock: "threading.RLock", function: Callable[..., _T], *arguments: object) -> _T:
    try:
        lock.acquire()
        return function(*arguments)
    finally:
        try:  # noqa: SIM105  (a signal could come within `suppress`)
            lock.release()
        except RuntimeError:  # the signal came during the wait
            pass


class Mutex:
    """A reentrant lock, which a forked child finds free. As a decorator it guards a function."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _mutexes.add(self)

    def run(self, function: Callable[..., _T], *arguments: object) -> _T:
        return call_holding(self._lock, function, *arguments)

    def __call__(self, function: Callable[_P, _T]) -> Callable[_P, _T]:
        @functools.wraps(function)
        def guarded(*args: _P.args, **kwargs: _P.kwargs) -> _T:
            return self.run(functools.partial(function, *args, **kwargs))

        return guarded


class Turn:
    """A lock that nobody waits for, which makes it safe in a finalizer."""

    def __init__(self) -> None:
        self._claims: dict[int, list[object]] = {}  # by process: a child has lost the threads

    def run_unless_taken(self, work: Callable[[], _T]) -> _T | None:
        claim, claims = object(), self._claims.setdefault(os.getpid(), [])
        try:
            claims.append(claim)
            return work() if claims[0] is claim else None
        finally:
            claims.remove(claim)


def renew_mutexes() -> None:
    """For a forked child."""
    for mutex in _mutexes:
        mutex._lock = threading.RLock()


_mutexes: weakref.WeakSet[Mutex] = weakref.WeakSet()
