"""Keep a fork out of the middle of another thread's first call.

A first call imports modules and compiles or loads kernels. A child that was forked meanwhile
would find those locks held for ever, and the work half done. So a fork waits for its turn.

The other thread may in turn be waiting for the one that forks. So the fork goes ahead once the
work has stalled, and the child then abandons it.
"""

import sys
import threading
import time
from contextlib import suppress

from nballoc import system
from nballoc.compiler.extending import locks

# If it were first imported while a fork waits, its handlers would release a lock they never took.
with suppress(RuntimeError):  # the interpreter is shutting down
    import concurrent.futures.thread  # noqa: F401

_SECONDS_OF_PATIENCE = 5.0
_SECONDS_BETWEEN_LOOKS = 0.002
_PACKAGES = ("nballoc", "numba", "numpy", "ml_dtypes", "matplotlib", "onnx", "distributed")

_holders: set[int] = set()  # the thread that has taken the compiler's lock in order to fork


def _is_importing() -> bool:
    return any(name.partition(".")[0] in _PACKAGES for name in locks.imports_of_other_threads())


def _take_turn() -> bool:
    """An import may need to compile, so the compiler's lock is not kept while one runs."""
    if not locks.compiler_lock.acquire(timeout=_SECONDS_BETWEEN_LOOKS):
        return False
    _holders.add(threading.get_ident())
    if _is_importing() or locks.llvm_is_busy():
        _end_turn()
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        return False
    return True


def _end_turn() -> None:
    if threading.get_ident() in _holders:
        _holders.clear()
        locks.compiler_lock.release()


def _wait_for_turn() -> None:
    progress, deadline = None, 0.0
    while not _take_turn():
        earlier, progress = progress, (locks.passes_run(), len(sys.modules))
        if progress != earlier or locks.llvm_is_busy():
            deadline = time.monotonic() + _SECONDS_OF_PATIENCE
        elif time.monotonic() > deadline:
            return


def _recover_in_child() -> None:
    _end_turn()
    _holders.clear()
    if locks.compiler_lock.acquire(blocking=False):
        locks.compiler_lock.release()
    else:
        locks.abandon_compilation()
    locks.free_short_locks()


system.register_at_fork(
    before=_wait_for_turn, after_in_parent=_end_turn, after_in_child=_recover_in_child
)
