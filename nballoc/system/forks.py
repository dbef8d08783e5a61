"""All that happens around a `fork`. The child has only the thread that forked.

Before it, in this order:

1. The functions that are marked `@before` run. They stop the background threads.
2. The fork takes `exclusion`, and so waits for work that it must not split.
3. It waits for other threads' first calls, which import modules and compile or load kernels. A
   child would find those locks held for ever, and the work half done. But such a thread may be
   waiting for the one that forks, so the fork goes ahead once the work has stalled.
4. The routines that were given to `guard_kernels` take the locks of compiled code.

The parent then releases all that. In the child, those routines run first. Then every `Mutex` is
freed, a stalled first call is abandoned, and the functions that are marked `@in_child` run.
"""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from nballoc._locks import Mutex, renew_mutexes
from nballoc.compiler.decorators import routine
from nballoc.compiler.extending import locks
from nballoc.system.current import family

# If it were first imported while a fork waits, its handlers would release a lock they never took.
with suppress(RuntimeError):  # the interpreter is shutting down
    import concurrent.futures.thread  # noqa: F401

_SECONDS_OF_PATIENCE = 5.0
_SECONDS_BETWEEN_LOOKS = 0.002
_PACKAGES = ("nballoc", "numba", "numpy", "ml_dtypes", "matplotlib", "onnx", "distributed")

exclusion = Mutex()  # no other thread forks while this is held
_holders: set[int] = set()  # the thread that has taken the compiler's lock in order to fork
_register = getattr(os, "register_at_fork", lambda **handlers: None)


def before(function: Callable[[], None]) -> Callable[[], None]:
    _register(before=function)
    return function


def in_child(function: Callable[[], None]) -> Callable[[], None]:
    _register(after_in_child=function)
    return function


def guard_kernels(lock: routine, unlock_parent: routine, unlock_child: routine) -> None:
    """These also run around a fork that Python does not make."""
    family.at_fork(lock.link(), unlock_parent.link(), unlock_child.link())


def _is_importing() -> bool:
    return any(name.partition(".")[0] in _PACKAGES for name in locks.imports_of_other_threads())


def _try_to_hold_compiler() -> bool:
    """An import may need to compile, so the compiler's lock is not kept while one runs."""
    if not locks.bare_compiler_lock.acquire(timeout=_SECONDS_BETWEEN_LOOKS):
        return False
    _holders.add(threading.get_ident())
    if _is_importing() or locks.llvm_is_busy():
        _release_compiler()
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        return False
    return True


def _release_compiler() -> None:
    if threading.get_ident() in _holders:
        _holders.clear()
        locks.bare_compiler_lock.release()


def _wait_for_other_threads() -> None:
    exclusion.lock.acquire()
    progress, deadline = None, 0.0
    while not _try_to_hold_compiler():
        earlier, progress = progress, (locks.passes_run(), len(sys.modules))
        if progress != earlier or locks.llvm_is_busy():
            deadline = time.monotonic() + _SECONDS_OF_PATIENCE
        elif time.monotonic() > deadline:
            return


def _go_on_in_parent() -> None:
    _release_compiler()
    with suppress(RuntimeError):  # Ctrl-C has ended the wait for it
        exclusion.lock.release()


def _go_on_in_child() -> None:
    renew_mutexes()
    _release_compiler()
    _holders.clear()
    if locks.bare_compiler_lock.acquire(blocking=False):
        locks.bare_compiler_lock.release()
    else:
        locks.abandon_compilation()
    locks.free_short_locks()


_register(
    before=_wait_for_other_threads, after_in_parent=_go_on_in_parent, after_in_child=_go_on_in_child
)
