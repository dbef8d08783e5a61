"""The context variable in which NumPy keeps its allocation handler (NEP 49)."""

import contextvars
import ctypes
import functools
import importlib
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

CAPSULE_NAME = b"mem_handler"

_P = ParamSpec("_P")
_T = TypeVar("_T")
_SET_HANDLER_SLOT = 304
_WORD = ctypes.sizeof(ctypes.c_void_p)

capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@functools.cache
def variable_and_default() -> tuple[contextvars.ContextVar[Any], Any]:
    """NumPy does not export the variable, but setting a handler in an empty context shows it."""
    core = importlib.import_module("numpy._core._multiarray_umath")
    table = capsule_pointer(core._ARRAY_API, None)
    address = ctypes.c_int64.from_address(table + _SET_HANDLER_SLOT * _WORD).value
    context = contextvars.Context()
    context.run(ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p)(address), None)
    ((variable, default),) = context.items()
    return variable, default


def set_fallback(capsule: Any) -> None:
    """Make `capsule` the handler of every thread and task that has not set one of its own.

    That is the variable's default value, which Python offers no call to change. The word that
    holds it is found by comparing, not assumed.
    """
    variable, _ = variable_and_default()
    current = contextvars.Context().run(variable.get)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(capsule))
    words = (ctypes.c_int64 * (type(variable).__basicsize__ // _WORD)).from_address(id(variable))
    words[list(words).index(id(current))] = id(capsule)
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(current))


def unhooked(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Let nballoc's own arrays bypass the hooks, so that looking at a pool does not change it."""

    @functools.wraps(function)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        variable, default = variable_and_default()
        context = contextvars.copy_context()
        context.run(variable.set, default)
        return context.run(function, *args, **kwargs)

    return wrapper
