"""Watch Numba's compilations."""

import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from numba.core import event

from nballoc.activity.records import JitCompilationActivity
from nballoc.kernels.compiler import compile_lock

_KINDS = ("numba:compile", "numba:compiler_lock")


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.starts: list[int] = []
        self.finished: list[JitCompilationActivity] = []


class CompilationWatcher(event.Listener):
    """Reports once the compiler's lock is free, so that a listener may compile and allocate."""

    def __init__(self, report: Callable[[JitCompilationActivity], None]) -> None:
        self._report = report
        self._thread = _ThreadState()
        self._totals: weakref.WeakKeyDictionary[Any, tuple[int, int]] = weakref.WeakKeyDictionary()

    def start(self) -> None:
        for kind in _KINDS:
            event.register(kind, self)

    def stop(self) -> None:
        for kind in _KINDS:
            event.unregister(kind, self)

    def on_start(self, news: Any) -> None:
        if news.kind == "numba:compile":
            self._thread.starts.append(time.perf_counter_ns())

    def on_end(self, news: Any) -> None:
        thread = self._thread
        if news.kind != "numba:compile":
            while thread.finished and not compile_lock.is_locked():
                self._report(thread.finished.pop(0))
        elif thread.starts:  # it may have begun before the watching did
            microseconds = (time.perf_counter_ns() - thread.starts.pop()) // 1000
            if _has_result(news.data):
                thread.finished.append(self._describe(news.data, microseconds))

    def _describe(self, data: dict[str, Any], microseconds: int) -> JitCompilationActivity:
        dispatcher = data["dispatcher"]
        count, total = self._totals.get(dispatcher, (0, 0))
        count, total = self._totals[dispatcher] = count + 1, total + microseconds
        name = getattr(getattr(dispatcher, "py_func", dispatcher), "__name__", repr(dispatcher))
        signature = f"({', '.join(map(str, data['args']))})"
        return JitCompilationActivity(name, signature, count, microseconds, total)


def _has_result(data: dict[str, Any]) -> bool:
    """Numba ends the event in the same way whether or not compilation has succeeded."""
    overloads = getattr(data["dispatcher"], "overloads", None)
    return overloads is None or tuple(data["args"]) in overloads
