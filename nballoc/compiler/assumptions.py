"""The self-test. Code that relies on something undocumented first calls `require` with it.

Each test runs once. One that fails or raises turns a corruption into a clear error.
"""

import contextvars
import enum
import functools
import inspect
import pkgutil
from collections.abc import Callable
from itertools import starmap

import numba
import numpy as np

from nballoc.compiler import patches
from nballoc.compiler.runtime import meminfo, numpy_handler, objects, trampoline
from nballoc.compiler.runtime.numpy_views import view_count


class Assumption(enum.Enum):
    """Each value says what is wrong if the assumption does not hold."""

    MEMINFO = "Numba's MemInfo has another layout"
    THREAD_POINTER = "the thread pointer does not identify the thread"
    REDIRECTION = "Numba allocates arrays in a way that cannot be redirected"
    VIEW_COUNT = "the views of an array cannot be counted"
    LOWERING = "the parts of Numba's compiler that the optimizer joins have changed"
    CONTEXT_DEFAULT = "the default of a context variable cannot be replaced"


def _context_default_is_replaceable() -> bool:
    variable, new = contextvars.ContextVar("test", default=Ellipsis), object()
    numpy_handler.replace_default(variable, new)
    return contextvars.Context().run(variable.get) is new


def _views_are_counted() -> bool:
    array = np.asarray(memoryview(bytearray(2)))[:]
    alone, views = view_count(array), [array[1:], array[1:][:1].T]
    return view_count(array) == alone + len(views)


def _lowering_is_known() -> bool:
    patched = {each.name: each.parameters for each in patches.ALL if each.parameters}
    return all(starmap(_has_parameters, (patched | _CALLED).items()))


def _has_parameters(name: str, parameters: str) -> bool:
    return " ".join(inspect.signature(pkgutil.resolve_name(name)).parameters) == parameters


_CALLED = {  # or overridden, by the optimizer
    "numba.core.codegen.CPUCodeLibrary._get_module_for_linking": "self",
    "numba.core.lowering.Lower.lower_assign": "self ty inst",
    "numba.np.npyimpl._build_array": "context builder array_ty input_types inputs",
}
_TESTS: dict[Assumption, Callable[[], bool]] = {
    Assumption.MEMINFO: lambda: meminfo.has_known_layout() and objects.owner_is_one_pointer(),
    Assumption.REDIRECTION: trampoline.is_in_place,
    Assumption.VIEW_COUNT: _views_are_counted,
    Assumption.LOWERING: _lowering_is_known,
    Assumption.CONTEXT_DEFAULT: _context_default_is_replaceable,
}


def tested_by(assumption: Assumption) -> Callable[[Callable[[], bool]], Callable[[], bool]]:
    """Marks the test of an assumption that differs from system to system."""
    return functools.partial(_TESTS.setdefault, assumption)


@functools.cache
def holds(assumption: Assumption) -> bool:
    try:
        return _TESTS[assumption]()
    except (ImportError, LookupError, AttributeError, TypeError, ValueError):  # a name changed
        return False


def require(*assumptions: Assumption, advice: str = "Try the newest nballoc.") -> None:
    for assumption in assumptions:
        if not holds(assumption):
            raise RuntimeError(
                f"nballoc cannot do this with Numba {numba.__version__} on this Python: "
                f"{assumption.value}. {advice}"
            )
