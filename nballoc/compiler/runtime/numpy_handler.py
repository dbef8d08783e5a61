"""The context variable in which NumPy keeps its allocation handler (NEP 49)."""

import contextvars
import ctypes
import functools
import importlib
import sysconfig
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

CAPSULE_NAME = b"mem_handler"

_P = ParamSpec("_P")
_T = TypeVar("_T")
_SET_HANDLER_SLOT = 304
_NAME_BYTES = 128  # with the version; then come a context and four functions
_WORD = ctypes.sizeof(ctypes.c_void_p)

new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyCapsule_New", ctypes.pythonapi)
)
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
set_capsule_context = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.py_object)(
    ("PyCapsule_SetContext", ctypes.pythonapi)
)


def api_address(slot: int) -> int:
    """The address of a function of NumPy's C API."""
    core = importlib.import_module("numpy._core._multiarray_umath")
    return ctypes.c_int64.from_address(capsule_pointer(core._ARRAY_API, None) + slot * _WORD).value


@functools.cache
def variable_and_default() -> tuple[contextvars.ContextVar[Any], Any]:
    """NumPy does not export the variable, but setting a handler in an empty context shows it."""
    address, context = api_address(_SET_HANDLER_SLOT), contextvars.Context()
    context.run(ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p)(address), None)
    ((variable, default),) = context.items()
    return variable, default


def default_allocator() -> int:
    """The address of NumPy's own `PyDataMemAllocator`."""
    return int(capsule_pointer(variable_and_default()[1], CAPSULE_NAME)) + _NAME_BYTES


def default_functions() -> Any:
    """Its `malloc`, `calloc`, `realloc` and `free`."""
    return (ctypes.c_int64 * 4).from_address(default_allocator() + _WORD)


def replace_default(variable: contextvars.ContextVar[Any], value: Any) -> None:
    """Make `value` what every thread and task gets that has not set the variable itself.

    Python offers no call for that. The word that holds the default is found by comparing, and
    is replaced in one store. Without a GIL another thread may have read the old word and not yet
    counted its reference, so there the old value is never let go.
    """
    old = contextvars.Context().run(variable.get)
    words = (ctypes.c_int64 * (type(variable).__basicsize__ // _WORD)).from_address(id(variable))
    position = list(words).index(id(old))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    words[position] = id(value)
    if not sysconfig.get_config_var("Py_GIL_DISABLED"):
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(old))


def has_foreign_handler() -> bool:
    """Whether this thread's arrays come from a handler that is neither NumPy's nor nballoc's."""
    handler = capsule_pointer(variable_and_default()[0].get(), CAPSULE_NAME)
    return ctypes.string_at(handler) not in (b"default_allocator", b"nballoc")


def unhooked(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Let nballoc's own arrays bypass the hooks, so that looking at a pool does not change it."""

    @functools.wraps(function)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        variable, default = variable_and_default()
        context = contextvars.copy_context()
        context.run(variable.set, default)
        return context.run(function, *args, **kwargs)

    return wrapper
