"""What a function's typed code says about its variables."""

import collections
import functools
import importlib
from typing import Any

from numba import types
from numba.core import ir

NUMBER = types.Number | types.Boolean
REAL = types.Integer | types.Float | types.Boolean
BASIC_INDEX = types.Integer | types.SliceType | types.EllipsisType | types.NoneType
SET_ITEM = ir.SetItem | ir.StaticSetItem
GET_ITEM = "getitem", "static_getitem"


def is_expression(statement: Any, *operations: str) -> bool:
    value = statement.value if isinstance(statement, ir.Assign) else None
    return isinstance(value, ir.Expr) and value.op in operations


def is_parallel_loop(statement: Any) -> bool:
    return type(statement).__name__ == "Parfor"


def index_of(statement: Any) -> Any:
    """The variable that holds the index of a getitem expression or a setitem statement."""
    return statement.index if isinstance(statement.index, ir.Var) else statement.index_var


def parts_of(index: Any) -> list[Any]:
    """The types of an index, one for each of its parts."""
    return list(index) if isinstance(index, types.BaseTuple) else [index]


def is_basic(index: Any) -> bool:
    return all(isinstance(part, BASIC_INDEX) for part in parts_of(index))


def picks_column(array: Any, index: Any) -> bool:
    """Whether `array[index]` is like `a[:, j]`, whose items are not likely to be neighbours."""
    parts = parts_of(index)
    is_full = len(parts) == array.ndim or types.ellipsis in parts
    return bool(array.layout == "C" and is_full and parts and isinstance(parts[-1], types.Integer))


def is_array(kind: Any) -> bool:
    """Whether it is an array of numbers, and no subclass."""
    return type(kind) is types.Array and isinstance(kind.dtype, NUMBER)


def is_plain(kind: Any) -> bool:
    return is_array(kind) or isinstance(kind, NUMBER)


class Variables:
    def __init__(self, bodies: list[list[Any]], typemap: Any, calltypes: Any) -> None:
        self._typemap, self.calltypes = typemap, calltypes
        self.readers: dict[str, list[Any]] = collections.defaultdict(list)
        self.writers: dict[str, list[Any]] = collections.defaultdict(list)
        self.blocks = {id(each): number for number, body in enumerate(bodies) for each in body}
        for statement in (each for body in bodies for each in body):
            variables = statement.list_vars()
            if isinstance(statement, ir.Assign):
                self.writers[statement.target.name].append(statement)
                variables.remove(statement.target)
            elif is_parallel_loop(statement):
                for variable in variables:
                    self.writers[variable.name].append(statement)
            for name in dict.fromkeys(variable.name for variable in variables):
                self.readers[name].append(statement)
        self.constant = functools.cache(self._constant)

    def type(self, variable: Any) -> Any:
        """A bound method holds its array, and so counts as that."""
        kind = self._typemap.get(getattr(variable, "name", variable))
        return kind.this if isinstance(kind, types.BoundFunction) else kind

    def definition(self, variable: Any, *operations: str) -> Any:
        """The one statement that assigns it, if that is an expression of one of these kinds."""
        writers = self.writers[variable.name]
        is_sole = len(writers) == 1 and isinstance(writers[0], ir.Assign)
        is_wanted = is_sole and (not operations or is_expression(writers[0], *operations))
        return writers[0] if is_wanted else None

    def callee(self, call: Any) -> tuple[str, str]:
        """Such as ("numpy", "sum"), or ("method", "sum") for one of an array."""
        kind = self._typemap.get(call.func.name)
        if isinstance(kind, types.BoundFunction):
            made = self.definition(call.func, "getattr")
            return ("method", made.value.attr) if made and is_array(kind.this) else ("", "")
        if isinstance(kind, types.NumberClass):
            return "builtins", "float"
        function = kind.typing_key if isinstance(kind, types.Function) else None
        name = getattr(function, "__name__", "")
        for module in _MODULES:
            if function is not None and getattr(module, name, None) is function:
                return module.__name__, name
        return "", ""

    def _constant(self, variable: Any) -> Any:
        """Its value if that is known, and else `UNKNOWN`."""
        kind, made = self.type(variable), self.definition(variable)
        if isinstance(kind, types.IntegerLiteral):
            return kind.literal_value
        if isinstance(kind, types.NoneType):
            return None
        if made and isinstance(made.value, ir.Var):
            return self.constant(made.value)
        return made.value.value if made and isinstance(made.value, ir.Const) else UNKNOWN

    def is_column(self, variable: Any) -> bool:
        made = self.definition(variable, *GET_ITEM)
        source = made and self.type(made.value.value)
        return is_array(source) and picks_column(source, self.type(index_of(made.value)))

    def unit_axes(self, variable: Any) -> list[int]:
        """The axes that an index has just added, as in `a[:, None]`."""
        made = self.definition(variable, *GET_ITEM)
        index = made and self.type(index_of(made.value))
        if not (made and is_array(self.type(made.value.value)) and is_basic(index)):
            return []
        parts = [part for part in parts_of(index) if not isinstance(part, types.Integer)]
        if types.ellipsis in parts:
            at = parts.index(types.ellipsis)
            parts[at : at + 1] = [types.ellipsis] * (self.type(variable).ndim - len(parts) + 1)
        return [axis for axis, part in enumerate(parts) if isinstance(part, types.NoneType)]


UNKNOWN = object()
_MODULES = [
    importlib.import_module(name)
    for name in ("builtins", "math", "numpy", "numpy.random", "numpy.linalg")
]
