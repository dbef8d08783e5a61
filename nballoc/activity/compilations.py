"""Watch Numba's compilations."""

import threading
import time
import weakref
from collections.abc import Callable, MutableMapping
from typing import Any

from nballoc.activity.records import JitCompilationActivity
from nballoc.compiler.extending import compilations
from nballoc.compiler.extending.locks import compiler_lock

_Totals = MutableMapping[Any, tuple[int, int]]  # a function's count and microseconds


def microseconds_now() -> int:
    """Times are rounded before they are subtracted, so that spans nest as their work did."""
    return time.perf_counter_ns() // 1000


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.starts: list[int] = []  # of each compilation and pass that is running
        self.pipeline_start: int | None = None
        self.finished: list[JitCompilationActivity] = []


class CompilationWatcher(compilations.Listener):
    """Reports once the compiler's lock is free, so that a listener may compile and allocate.

    `vectorize`, `guvectorize` and `cfunc` send no compile event. They show as a pipeline of
    passes that runs inside nothing else.
    """

    def __init__(self, report: Callable[[JitCompilationActivity], None]) -> None:
        self._report = report
        self._thread = _ThreadState()
        self._by_dispatcher: _Totals = weakref.WeakKeyDictionary()
        self._by_name: _Totals = {}

    def start(self) -> None:
        self._thread = _ThreadState()  # `stop` may have cut a compilation short
        for kind in (compilations.COMPILE, compilations.PASS, compilations.LOCK):
            compilations.register(kind, self)

    def stop(self) -> None:
        for kind in (compilations.COMPILE, compilations.PASS, compilations.LOCK):
            compilations.unregister(kind, self)

    def on_start(self, news: Any) -> None:
        if news.kind != compilations.LOCK:
            self._thread.starts.append(microseconds_now())

    def on_end(self, news: Any) -> None:
        thread = self._thread
        if news.kind == compilations.LOCK:
            while thread.finished and not compiler_lock.is_locked():
                self._report(thread.finished.pop(0))
        elif thread.starts:  # it may have begun before the watching did
            start = thread.starts.pop()
            if news.kind == compilations.COMPILE:
                self._end_compilation(news.data, start)
            elif not thread.starts:
                self._end_outer_pass(news.data, start)

    def _end_compilation(self, data: dict[str, Any], start: int) -> None:
        """Numba ends the event in the same way whether or not compilation has succeeded."""
        dispatcher = data["dispatcher"]
        overloads = getattr(dispatcher, "overloads", None)
        if overloads is None or tuple(data["args"]) in overloads:
            name = getattr(getattr(dispatcher, "py_func", dispatcher), "__name__", repr(dispatcher))
            signature = f"({', '.join(map(str, data['args']))})"
            self._finish(self._by_dispatcher, dispatcher, name, signature, start)

    def _end_outer_pass(self, data: dict[str, Any], start: int) -> None:
        thread, step = self._thread, data["name"].partition(" ")[0]
        if step == compilations.FIRST_PASS:
            thread.pipeline_start = start
        elif step in compilations.LAST_PASSES and thread.pipeline_start is not None:
            key, name = (data["module"], data["qualname"]), data["qualname"].rpartition(".")[2]
            signature = f"({data['args'][1:-1].removesuffix(',')})"
            self._finish(self._by_name, key, name, signature, thread.pipeline_start)
            thread.pipeline_start = None

    def _finish(self, totals: _Totals, key: Any, name: str, signature: str, start: int) -> None:
        microseconds = microseconds_now() - start
        count, total = totals.get(key, (0, 0))
        count, total = totals[key] = count + 1, total + microseconds
        activity = JitCompilationActivity(name, signature, count, microseconds, total)
        object.__setattr__(activity, "_start_us", start)
        self._thread.finished.append(activity)
