"""The self-test. Code that relies on something undocumented first calls `require` with it.

Each test runs once. One that fails or raises turns a corruption into a clear error.
"""

import contextvars
import enum
import functools
import inspect
import pkgutil
from collections.abc import Callable

import numba
import numpy as np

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
    found = {name: inspect.signature(pkgutil.resolve_name(f"numba.{name}")) for name in _LOWERING}
    return all(" ".join(found[name].parameters) == each for name, each in _LOWERING.items())


_LOWERING = {
    "core.caching:Cache._index_key": "self sig codegen",
    "core.codegen:CPUCodeLibrary._get_module_for_linking": "self",
    "core.dispatcher:_DispatcherBase._compile_for_args": "self args kws",
    "core.lowering:Lower.lower_assign": "self ty inst",
    "core.typed_passes:BaseNativeLowering.run_pass": "self state",
    "np.arrayobj:_empty_nd_impl": "context builder arrtype shapes",
    "np.arrayobj:extents_may_overlap": "context builder a_start a_end b_start b_end",
    "np.npyimpl:_build_array": "context builder array_ty input_types inputs",
    "np.npyimpl:numpy_ufunc_kernel": "context builder sig args ufunc kernel_class",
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
