"""How a method or attribute of nballoc is declared for compiled code.

Numba buries an error of an overload under a list of candidates. So a method is an overload with
a hidden name, and its public name checks the arguments before Numba goes looking.
"""

import inspect
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core.errors import TypingError
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import overload_attribute, overload_method, register_jitable, register_model

from nballoc.jit.types import Integers, unless_none

_OPTIONS = {"forceinline": True, "error_model": "numpy"}
_declared: list[tuple[type, str]] = []

helper = register_jitable(**_OPTIONS)


def hidden(name: str) -> str:
    return f"_call_{name}"


def public_names(kind: Any) -> list[str]:
    return sorted(name for owner, name in _declared if isinstance(kind, owner) and name[0] != "_")


def is_method(callee: Any, kind: type, name: str) -> bool:
    """Whether this type of a callee is that of the method `name`, declared on `kind`."""
    return isinstance(callee, types.BoundFunction) and callee.typing_key == (kind, hidden(name))


def method(kind: type, name: str) -> Callable[[Any], Any]:
    """Declare a method by a function from its argument types to its implementation."""
    _declared.append((kind, name))
    options = {"jit_options": _OPTIONS, "strict": False, "prefer_literal": True}
    return overload_method(kind, hidden(name), **options)


def attribute(kind: type, name: str) -> Callable[[Any], Any]:
    """Declare an attribute by its implementation alone."""
    _declared.append((kind, name))

    def declare(implementation: Any) -> Any:
        overload_attribute(kind, name, jit_options=_OPTIONS, strict=False)(
            lambda self: implementation
        )
        return implementation

    return declare


class _CheckedMethod(types.BoundFunction):
    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        """An argument that may be None counts as its other type; Numba raises if it is None."""
        args = tuple(map(unless_none, args))
        kws = {name: unless_none(kind) for name, kind in dict(kws).items()}
        choose, name = self.template._overload_func, self.typing_key[1].removeprefix(hidden(""))
        signature = inspect.signature(choose)
        try:
            signature.bind(self.this, *args, **kws)
            choose(self.this, *args, **kws)
        except TypeError as error:
            names = ", ".join(list(signature.parameters)[1:])
            raise TypingError(f"{name}: {error}; write `{name}({names})`") from None
        except TypingError as error:
            raise TypingError(f"{name}: {error}") from None
        return super().get_call_type(context, args, kws)


register_model(_CheckedMethod)(lambda manager, callee: manager[callee.this])


@infer_getattr
class _Methods(AttributeTemplate):
    key = Integers

    def generic_resolve(self, kind: Any, name: str) -> Any:
        if name.startswith(hidden("")):
            return None
        found = self.context.find_matching_getattr_template(kind, hidden(name))
        return _CheckedMethod(found["return_type"].template, kind) if found else None
