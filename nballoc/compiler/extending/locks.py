"""The locks of Numba, llvmlite and CPython that a first call takes, and how a fork frees them."""

import functools
import importlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from nballoc.compiler.extending import compilations

compiler_lock = global_compiler_lock

# Without Numba's and llvmlite's wrappers, which call listeners and take no timeout.
bare_compiler_lock: Any = global_compiler_lock._lock
_llvm_lock: Any = ffi.lib._lock._lock
_import_locks: dict[str, Any] = vars(importlib._bootstrap).get("_module_locks", {})


class _PassCounter(compilations.Listener):
    count = 0

    def on_start(self, news: Any) -> None:
        self.count += 1

    on_end = on_start


def passes_run() -> int:
    """A number that rises for as long as any thread compiles."""
    return _passes.count


def llvm_is_busy() -> bool:
    """Whether another thread is inside LLVM."""
    if is_free := _llvm_lock.acquire(blocking=False):
        _llvm_lock.release()
    return not is_free


def imports_of_other_threads() -> list[str]:
    """The names of the modules that they are in the middle of importing."""
    ours = None, threading.get_ident()
    locks = {name: reference() for name, reference in _import_locks.copy().items()}
    return [name for name, lock in locks.items() if getattr(lock, "owner", None) not in ours]


def abandon_compilation() -> None:
    """In a forked child, forget what a thread that is now gone was compiling."""
    bare_compiler_lock._at_fork_reinit()
    cpu_target.typing_context.callstack.__init__()
    compilations.running.clear()


def free_short_locks() -> None:
    """In a forked child, free the locks that a thread may have taken at the last moment."""
    if llvm_is_busy():
        _llvm_lock._at_fork_reinit()
    for name in imports_of_other_threads():
        _import_locks.pop(name, None)
        if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
            del sys.modules[name]  # as after an import that has failed
    for each in _cached_properties():
        vars(each).update({name: threading.RLock() for name in {"lock", "_lock"} & {*vars(each)}})


def _cached_properties() -> Iterator[Any]:
    """Those that have one lock for all instances: Numba's contexts, and before Python 3.12 any."""
    owners = {type(cpu_target)}
    for name, module in sys.modules.copy().items() if sys.version_info < (3, 12) else ():
        if module and name.startswith("nballoc."):
            owners.update(value for value in vars(module).values() if issubclass(type(value), type))
    values = (value for owner in owners for value in vars(owner).values())
    return (each for each in values if issubclass(type(each), functools.cached_property))


_passes = _PassCounter()
compilations.register(compilations.PASS, _passes)
