"""What a Python function refers to, read from its code without running it."""

from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, ModuleType
from typing import Any


def names_in(code: CodeType) -> Iterator[str]:
    """The globals and attributes that this code, or a function inside it, names."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def named_by(function: Any) -> list[Any]:
    """The function's defaults, its closure, its globals, and what it names in their modules."""
    names = list(names_in(function.__code__))
    values = [function.__globals__[name] for name in names if name in function.__globals__]
    values += function.__defaults__ or ()
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is not assigned yet
            values.append(cell.cell_contents)
    for module in [vars(value) for value in values if isinstance(value, ModuleType)]:
        values += [module[name] for name in names if name in module]
    return values
