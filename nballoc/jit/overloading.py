"""How a method or attribute of nballoc is declared for compiled code.

A user's function may come from Numba's cache, and then nothing is compiled for it. So each
declaration is also listed, and `typed` links all that it can call when Numba first sees an
allocator.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from numba.extending import overload_attribute, overload_method, register_jitable

from nballoc.compiler.building.linking import link
from nballoc.compiler.extending.methods import expose_hidden_methods, hidden
from nballoc.jit.types import ARENA, PIECE, PIECE_ALLOCATOR, Integers

_OPTIONS = {"forceinline": True, "error_model": "numpy"}
_declared: list[tuple[type, str, Any]] = []

helper = register_jitable(**_OPTIONS)
expose_hidden_methods(Integers)


def public_names(kind: Any) -> list[str]:
    return sorted(
        name for owner, name, _ in _declared if isinstance(kind, owner) and name[0] != "_"
    )


@functools.cache
def typed(kind: Integers) -> Integers:
    """The type of an object that is on its way into compiled code."""
    kinds = (ARENA,) if kind == ARENA else (PIECE_ALLOCATOR, PIECE)
    link(
        *(function for owner, _, function in _declared if any(isinstance(k, owner) for k in kinds))
    )
    return kind


def choice(kind: type, name: str) -> Callable[[Any], Any]:
    """Declare a method by a function from its argument types to its implementation."""

    def declare(choose: Any) -> Any:
        _declared.append((kind, name, inspect.unwrap(choose)))
        options = {"jit_options": _OPTIONS, "strict": False, "prefer_literal": True}
        return overload_method(kind, hidden(name), **options)(choose)

    return declare


def method(kind: type, name: str, *checks: Callable[[Any], object]) -> Callable[[Any], Any]:
    """Declare a method by its implementation, and a check for the type of each argument."""

    def declare(implementation: Any) -> Any:
        @functools.wraps(implementation)
        def choose(*args: Any, **kwargs: Any) -> Any:
            call = inspect.signature(implementation).bind(*args, **kwargs)
            call.apply_defaults()
            for check, argument in zip(checks, call.args[1:], strict=True):
                check(argument)
            return implementation

        return choice(kind, name)(choose)

    return declare


def attribute(kind: type, name: str) -> Callable[[Any], Any]:
    """Declare an attribute by its implementation alone."""

    def declare(implementation: Any) -> Any:
        _declared.append((kind, name, implementation))
        overload_attribute(kind, name, jit_options=_OPTIONS, strict=False)(
            lambda self: implementation
        )
        return implementation

    return declare
