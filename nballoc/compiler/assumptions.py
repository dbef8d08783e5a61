"""The self-test. Code that relies on something undocumented first calls `require` with it.

Each test runs once. One that fails or raises turns a corruption into a clear error.
"""

import contextvars
import enum
import functools
import threading
from collections.abc import Callable

import numba
import numpy as np

from nballoc.compiler import meminfo, numpy_handler, trampoline
from nballoc.compiler.decorators import entry
from nballoc.compiler.numpy_views import view_count
from nballoc.compiler.processor import thread_identity


class Assumption(enum.Enum):
    """Each value says what is wrong if the assumption does not hold."""

    MEMINFO = "Numba's MemInfo has another layout"
    THREAD_POINTER = "the thread pointer does not identify the thread"
    REDIRECTION = "Numba allocates arrays in a way that cannot be redirected"
    VIEW_COUNT = "the views of an array cannot be counted"
    CONTEXT_DEFAULT = "the default of a context variable cannot be replaced"


@entry
def _thread_identity() -> int:
    return thread_identity()


def _thread_pointer_is_near_its_thread() -> bool:
    """The C library keeps the descriptor that `get_ident` names at, or beside, the pointer."""
    return abs(_thread_identity.call() - threading.get_ident()) < (16 << 10)


def _context_default_is_replaceable() -> bool:
    variable, new = contextvars.ContextVar("test", default=Ellipsis), object()
    numpy_handler.replace_default(variable, new)
    return contextvars.Context().run(variable.get) is new


def _views_are_counted() -> bool:
    array = np.asarray(memoryview(bytearray(2)))[:]
    alone, views = view_count(array), [array[1:], array[1:][:1].T]
    return view_count(array) == alone + len(views)


_TESTS: dict[Assumption, Callable[[], bool]] = {
    Assumption.MEMINFO: meminfo.has_known_layout,
    Assumption.THREAD_POINTER: _thread_pointer_is_near_its_thread,
    Assumption.REDIRECTION: trampoline.is_in_place,
    Assumption.VIEW_COUNT: _views_are_counted,
    Assumption.CONTEXT_DEFAULT: _context_default_is_replaceable,
}


@functools.cache
def holds(assumption: Assumption) -> bool:
    try:
        return _TESTS[assumption]()
    except (LookupError, AttributeError, TypeError, ValueError):  # a private name has changed
        return False


def require(*assumptions: Assumption, advice: str = "Try the newest nballoc.") -> None:
    for assumption in assumptions:
        if not holds(assumption):
            raise RuntimeError(
                f"nballoc cannot do this with Numba {numba.__version__} on this Python: "
                f"{assumption.value}. {advice}"
            )
