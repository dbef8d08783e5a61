"""Methods whose mistakes get a plain error.

Numba buries an error of an overload under a list of candidates. So a method is an overload with
a hidden name, and its public name checks the arguments before Numba goes looking.
"""

import inspect
from typing import Any

from numba import TypingError, types
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import register_model


def hidden(name: str) -> str:
    return f"_call_{name}"


def is_method(callee: Any, kind: type, name: str) -> bool:
    """Whether this type of a callee is that of the method `name`, declared on `kind`."""
    return isinstance(callee, types.BoundFunction) and callee.typing_key == (kind, hidden(name))


def unless_none(kind: Any) -> Any:
    """The type of a variable for as long as it does not hold None."""
    return kind.type if isinstance(kind, types.Optional) else kind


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


def expose_hidden_methods(cls: type) -> None:
    @infer_getattr
    class Methods(AttributeTemplate):
        key = cls

        def generic_resolve(self, kind: Any, name: str) -> Any:
            if name.startswith(hidden("")):
                return None
            found = self.context.find_matching_getattr_template(kind, hidden(name))
            return _CheckedMethod(found["return_type"].template, kind) if found else None
