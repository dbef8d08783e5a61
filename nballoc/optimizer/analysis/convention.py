"""Numba's calling convention, as the names of the parameters show it.

A function returns a status, and writes its result to `%retptr`. It borrows its arguments, of which
each field is a parameter: `%arg.x.0` is the reference of the array `x`, `%arg.x.2` its size,
`%arg.x.4` its address, and `%arg.x.5.1` its second extent.
"""

from typing import Any

import numpy as np

from nballoc.optimizer.ir.function import Function
from nballoc.optimizer.ir.syntax import bare, unescape

RESULT, EXCEPTION = "%retptr", "%excinfo"
SUCCESSES = ("0", "-2", "-3")  # the statuses for a value, None, and the end of a generator
_ADDRESS = 4
_STATE, _DRAWS = "2", ("3", "4", "5")  # the fields of a bit generator


def is_followed_by(function: Function) -> bool:
    return function.parameters[:2] == [RESULT, EXCEPTION]


def is_numbas_own(name: str) -> bool:
    return name.startswith("_ZN5numba")


def name_of(parameter: str) -> str:
    """Such as `x.5.1`. LLVM prints a name that is not ASCII with escapes."""
    name = unescape(bare(parameter)).decode().removeprefix("arg.")
    array, _, rest = name.rpartition("_size")
    return f"{array.rstrip('_')}.5.{rest.partition('_')[0]}" if is_loose_extent(parameter) else name


def is_loose_extent(parameter: str) -> bool:
    """Whether it is like `x__size1_7`, which a parallel loop gets for its array expressions."""
    axis, _, number = bare(parameter).rpartition("_size")[2].partition("_")
    return axis.isdigit() and number.isdigit()


def words_in(name: str, argument: Any) -> dict[str, int]:
    """The integers that an argument passes, by the names that `name_of` gives."""
    if isinstance(argument, np.ndarray):
        fields = (
            None,
            None,
            argument.size,
            argument.itemsize,
            None,
            argument.shape,
            argument.strides,
        )
        return words_in(name, fields)
    if isinstance(argument, tuple):
        parts = (words_in(f"{name}.{at}", each) for at, each in enumerate(argument))
        return {key: value for part in parts for key, value in part.items()}
    return {name: int(argument)} if isinstance(argument, int | np.integer) else {}


def _fields(parameter: str) -> list[str]:
    return bare(parameter).split(".")[2:]


def may_be_reference(parameter: str) -> bool:
    return _fields(parameter)[-1:] == ["0"]


def is_extent(parameter: str) -> bool:
    return _fields(parameter)[-2:-1] == ["5"]


def is_stride(parameter: str) -> bool:
    return _fields(parameter)[-2:-1] == ["6"]


def is_row_extent(parameter: str) -> bool:
    return is_extent(parameter) and _fields(parameter)[-1] != "0"


def is_size(parameter: str) -> bool:
    return _fields(parameter)[-1:] == ["2"]


def takes_array(function: Function) -> bool:
    return any(map(is_extent, function.parameters))


def address_beside(function: Function, reference: str) -> list[str]:
    """The parameter with the address of the array that has this reference, if there is one."""
    at = function.parameters.index(reference) + _ADDRESS
    return [each for each in function.parameters[at : at + 1] if _fields(each)[-1:] == ["4"]]


def draws_random_bits(targets: list[str], arguments: list[str]) -> bool:
    """Whether a call passes the state of a NumPy bit generator to one of its own functions."""
    if len(targets) != 1 or len(arguments) != 1:
        return False
    (owner, _, function), (other, _, state) = (v.rpartition(".") for v in (*targets, *arguments))
    return owner == other and owner.startswith("%arg.") and state == _STATE and function in _DRAWS
