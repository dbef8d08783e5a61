"""Holding a lock in a way that Ctrl-C cannot break."""

import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def call_holding(lock: "threading.RLock", function: Callable[..., T], *arguments: object) -> T:
    """On Python 3.14, a signal that comes just as `with lock` begins leaves the lock held."""
    try:
        lock.acquire()
        return function(*arguments)
    finally:
        try:  # noqa: SIM105  (a signal could come within `suppress`)
            lock.release()
        except RuntimeError:  # the signal came during the wait
            pass
