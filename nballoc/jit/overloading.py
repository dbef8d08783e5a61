"""How a method or attribute of nballoc is declared for compiled code, and how it raises."""

from collections.abc import Callable
from typing import Any

from numba.extending import overload_attribute, overload_method, register_jitable

from nballoc.allocators.failures import CompiledFailure
from nballoc.kernels.failures import before_raise, fail
from nballoc.kernels.tables import heap_at

_OPTIONS = {"forceinline": True, "error_model": "numpy"}

helper = register_jitable(**_OPTIONS)


def method(kind: type, name: str) -> Callable[[Any], Any]:
    return overload_method(kind, name, jit_options=_OPTIONS, strict=False, prefer_literal=True)


def attribute(kind: type, name: str) -> Callable[[Any], Any]:
    """Declare an attribute by its implementation alone."""

    def declare(implementation: Any) -> Any:
        overload_attribute(kind, name, jit_options=_OPTIONS, strict=False)(
            lambda self: implementation
        )
        return implementation

    return declare


@helper
def raise_failure(owner: Any) -> None:
    """Raise the failure that a kernel has just noted."""
    before_raise(heap_at(owner._heap), owner._serial)
    raise CompiledFailure


@helper
def refuse(owner: Any, cause: int, first: int, second: int) -> None:
    fail(cause, first, second)
    raise_failure(owner)
