"""What the arguments of a compiled call mean, judged by their types.

Each refusal says what was wrong and what to write instead.
"""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numba import NumbaError, TypingError, from_dtype, types

from nballoc.allocators.arrays import as_dtype
from nballoc.compiler.language.arrays import numpy_dtype
from nballoc.jit.types import PieceType

_PYTHON_NUMBERS = (bool, int, float, complex)
_LISTS = types.List | types.ListType | types.LiteralList


def is_absent(argument: Any) -> bool:
    return argument is None or isinstance(argument, types.NoneType | types.Omitted)


def mistake(rule: str, argument: Any, advice: str) -> TypingError:
    """The error for an argument that breaks a rule."""
    if isinstance(argument, types.StringLiteral):
        found = repr(argument.literal_value)
    elif isinstance(argument, types.UnicodeType):
        found = "a string that may vary"
    elif isinstance(argument, _LISTS):
        found = "a list"
    elif isinstance(argument, PieceType):
        found = "a piece"
    else:
        found = str(types.unliteral(argument))
    return TypingError(f"{rule}, not {found}; {advice}")


def _require_integer(what: str, advice: str, argument: Any) -> None:
    if not isinstance(argument, types.Integer):
        raise mistake(f"{what} must be an integer", argument, advice)


def require_size(argument: Any) -> None:
    if isinstance(argument, types.BaseTuple | types.Array | _LISTS):
        advice = "multiply the dimensions, or get an array from `empty(shape, dtype)`"
    elif isinstance(argument, types.StringLiteral | types.UnicodeType):
        advice = "write the number, such as `256 * 2**20`"
    else:
        advice = "use `//` or `int(...)`"
    _require_integer("a size", advice, argument)


require_handle = partial(_require_integer, "a handle", "pass `piece.handle`")
require_mark = partial(
    _require_integer, "a mark", "pass what `arena.mark()` gave before the array was made"
)


def extents(shape: Any) -> list[Any]:
    """The types of a shape's dimensions."""
    members = list(shape) if isinstance(shape, types.BaseTuple) else [shape]
    for member in members:
        if not isinstance(member, types.Integer):
            is_number = isinstance(member, types.Number | types.Boolean)
            advice = "use `//` or `int(...)`" if is_number else "write `(rows, columns)`"
            raise mistake("shape must be an integer or a tuple of integers", shape, advice)
    return members


def _named_type(dtype: Any) -> Any:
    """The type that an argument names, or None if no array can hold that."""
    with suppress(TypeError, ValueError, SyntaxError, NumbaError):
        if isinstance(dtype, types.StringLiteral):
            element = from_dtype(as_dtype(dtype.literal_value))
        elif isinstance(dtype, types.Function) and dtype.typing_key in _PYTHON_NUMBERS:
            element = from_dtype(as_dtype(dtype.typing_key))
        elif isinstance(dtype, types.DTypeSpec):
            element = dtype.dtype
        elif isinstance(dtype, types.TypeRef):
            element = dtype.instance_type
        else:
            return None
        if as_dtype(numpy_dtype(element)) != np.float16:
            return element
    return None


def element_type(dtype: Any, default: Any = types.float64) -> Any:
    """The Numba type of the items that a `dtype` argument names."""
    element = default if is_absent(dtype) else _named_type(dtype)
    if isinstance(element, types.NestedArray):
        raise mistake("dtype must have no shape of its own", dtype, "put that in the array's shape")
    if element is not None:
        return element
    if isinstance(dtype, types.Integer | types.BaseTuple):
        advice = "a shape is one argument, as in `empty((2, 3))` and `view(np.int8, (2, 3))`"
    else:
        advice = "write `np.float32` or `array.dtype`, or pass a dtype object as an argument"
    raise mistake("dtype must be one that Numba supports and knows when compiling", dtype, advice)


def layout(order: Any) -> str:
    """The "C" or "F" that an `order` argument stands for."""
    value = "C" if is_absent(order) else getattr(order, "literal_value", None)
    if value not in ("C", "F"):
        advice = "write `order='F'` in the call itself, or leave it out"
        raise mistake("order must be the constant 'C' or 'F'", order, advice)
    return str(value)
