"""Follow Numba's compilations, through its events."""

from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

from numba.core import event

Listener, register, unregister = event.Listener, event.register, event.unregister
COMPILE, PASS, LOCK = "numba:compile", "numba:run_pass", "numba:compiler_lock"
FIRST_PASS = "translate_bytecode"
LAST_PASSES = ("nopython_backend", "object_mode_back_end")


class Compilation(NamedTuple):
    function: Any
    argument_types: tuple[Any, ...]


running: list[Compilation] = []  # callers first; Numba compiles on one thread at a time
on_start: list[Callable[[Compilation], None]] = []
on_failure: list[Callable[[Compilation, BaseException], None]] = []


def _compilation_in(news: Any) -> Compilation | None:
    function = getattr(news.data["dispatcher"], "py_func", None)
    is_plain = isinstance(function, FunctionType)
    return Compilation(function, tuple(news.data["args"])) if is_plain else None


class _Follower(Listener):  # type: ignore[valid-type, misc]
    def on_start(self, news: Any) -> None:
        if compilation := _compilation_in(news):
            running.append(compilation)
            for callback in on_start:
                callback(compilation)

    def on_end(self, news: Any) -> None:
        if compilation := _compilation_in(news):
            del running[-1:]  # it may have begun before this module was imported
            details: Any = getattr(news, "_exc_details", ())  # 0.68 inverts `is_failed`
            for callback in on_failure if details else ():
                callback(compilation, details[1])


register(COMPILE, _Follower())
