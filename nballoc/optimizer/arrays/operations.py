"""Recognise the statements that a loop of ours can compute, in the forms whose meaning is known."""

import enum
import operator
from dataclasses import dataclass, field
from typing import Any

from numba import types
from numba.core import config, ir

from nballoc.optimizer.arrays.variables import (
    GET_ITEM,
    REAL,
    SET_ITEM,
    Variables,
    index_of,
    is_array,
    is_basic,
    is_expression,
    is_plain,
    parts_of,
)


class Role(enum.Enum):
    VIEW = enum.auto()  # another name for some items of its input
    PRODUCER = enum.auto()  # a new array, each of whose items can be computed by itself
    REDUCTION = enum.auto()
    ASSIGNMENT = enum.auto()


@dataclass(eq=False)
class Operation:
    statement: Any
    role: Role
    name: str
    inputs: list[Any]  # the arrays whose items it reads in order; they need not exist
    arguments: dict[str, Any] = field(default_factory=dict)  # its variables, by parameter
    in_memory: list[Any] = field(default_factory=list)  # the arrays that must exist
    axis: int | None = None

    @property
    def result(self) -> Any:
        return self.statement.target


FOLDS = ("sum", "prod", "mean", "min", "max", "argmin", "argmax", "any", "all", "count_nonzero")
SPREADS = "var", "std"  # these take two passes
_ALIASES = {"amin": "min", "amax": "max"}
_ALONG_AN_AXIS = "sum", "count_nonzero", "argmin", "argmax"
_FILLS = "zeros", "ones", "full", "zeros_like", "ones_like", "full_like"
_PARAMETERS = {
    **dict.fromkeys((*FOLDS, *SPREADS), ("a", "axis")),
    **dict.fromkeys(("zeros", "ones"), ("shape", "dtype")),
    **dict.fromkeys(("zeros_like", "ones_like", "astype"), ("a", "dtype")),
    **dict.fromkeys(("copy", "transpose"), ("a",)),
    "full": ("shape", "fill_value", "dtype"),
    "full_like": ("a", "fill_value", "dtype"),
    "where": ("condition", "x", "y"),
    "clip": ("a", "a_min", "a_max"),
    "outer": ("a", "b"),
    "arange": ("start", "stop", "step", "dtype"),
}


def recognise(statement: Any, variables: Variables, context: Any) -> Operation | None:
    if config.USING_SVML:  # its vector functions give other bits than its scalar ones
        return None
    found = _Recogniser(statement, variables, context).operation()
    if found is None or found.role is Role.ASSIGNMENT:
        return found
    kind = variables.type(found.result)
    if found.role is Role.VIEW:
        return found if is_array(kind) and kind.ndim else None
    signature = variables.calltypes.get(statement.value)
    if found.name != "expression" and signature is not None and signature.return_type != kind:
        return None
    is_new_array = is_array(kind) and kind.ndim and kind.is_contig and kind.mutable
    return found if is_new_array or found.role is Role.REDUCTION else None


class _Recogniser:
    def __init__(self, statement: Any, variables: Variables, context: Any) -> None:
        self._statement, self._variables, self._context = statement, variables, context
        self._type = variables.type

    def operation(self) -> Operation | None:
        statement = self._statement
        if isinstance(statement, SET_ITEM):
            return self._set_items()
        if isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Var):
            return self._view("alias", statement.value)
        if is_expression(statement, "cast"):
            return self._view("alias", statement.value.value)
        if is_expression(statement, "getattr"):
            return self._attribute(statement.value)
        if is_expression(statement, *GET_ITEM):
            return self._get_items(statement.value)
        if is_expression(statement, "arrayexpr"):
            # Numba numbers them so. Two objects for one variable count as two operands.
            operands = sorted(set(statement.value.list_vars()), key=lambda each: each.name)
            return self._producer("expression", {str(at): v for at, v in enumerate(operands)})
        if is_expression(statement, "inplace_binop"):
            return self._update(statement.value)
        return self._call(statement.value) if is_expression(statement, "call") else None

    def _arrays_among(self, *variables: Any) -> list[Any]:
        return [each for each in variables if is_array(self._type(each))]

    def _is_vector(self, variable: Any, items: Any = types.Type) -> bool:
        kind = self._type(variable)
        return is_array(kind) and kind.ndim == 1 and isinstance(kind.dtype, items)

    def _view(self, name: str, source: Any, **arguments: Any) -> Operation | None:
        inputs = self._arrays_among(source)
        return Operation(self._statement, Role.VIEW, name, inputs, arguments) if inputs else None

    def _producer(self, name: str, operands: dict[str, Any]) -> Operation | None:
        if not all(is_plain(self._type(each)) for each in operands.values()):
            return None
        inputs = self._arrays_among(*operands.values())
        return Operation(self._statement, Role.PRODUCER, name, inputs, operands)

    def _attribute(self, read: Any) -> Operation | None:
        if read.attr in _PARAMETERS and self._type(self._statement.target) == self._type(
            read.value
        ):
            return self._view("alias", read.value)  # a bound method
        return self._view("transpose", read.value) if read.attr == "T" else None

    def _get_items(self, read: Any) -> Operation | None:
        source, index = read.value, index_of(read)
        if index is None or not is_array(self._type(source)):
            return None
        if is_basic(self._type(index)):
            return self._view("index", source, index=index)
        if self._context.enable_boundscheck:
            return None
        if self._is_vector(source) and self._is_vector(index, types.Boolean):
            return self._producer("mask", {"a": source, "mask": index})
        return self._gather(source, index)

    def _gather(self, source: Any, index: Any) -> Operation | None:
        """One vector of integers among slices, or among integers."""
        made = self._variables.definition(index, "build_tuple")
        parts = made.value.items if made else [index]
        vectors = [each for each in parts if self._is_vector(each, types.Integer)]
        others = [self._type(each) for each in parts if each not in vectors]
        is_among = (all(isinstance(each, k) for each in others) for k in _BESIDE_A_VECTOR)
        if len(vectors) != 1 or not any(is_among):
            return None
        if made and not all(map(self._variables.definition, vectors)):
            return None
        arguments = {"a": source, "index": index}
        axis = sum(
            isinstance(self._type(p), types.SliceType) for p in parts[: parts.index(*vectors)]
        )
        # A tuple holds its vector, which must therefore exist.
        inputs, in_memory = ([], [source, index]) if made else (vectors, [source])
        return Operation(
            self._statement, Role.PRODUCER, "gather", inputs, arguments, in_memory, axis
        )

    def _set_items(self) -> Operation | None:
        statement = self._statement
        target, index, source = statement.target, index_of(statement), statement.value
        kind, items = self._type(target), self._type(source)
        if index is None or not (is_array(kind) and is_plain(items)):
            return None
        arguments, inputs = {"index": index, "source": source}, self._arrays_among(source)
        if is_basic(self._type(index)):
            name, ndim = "set", _dimensions_of_view(kind, self._type(index))
        elif self._is_vector(target) and self._is_vector(index, types.Boolean):
            name, ndim, inputs = (
                "set masked",
                int(not self._context.enable_boundscheck),
                [index, *inputs],
            )
        else:
            return None
        if ndim < max(1, getattr(items, "ndim", 0)) or getattr(items, "ndim", 1) == 0:
            return None
        return Operation(statement, Role.ASSIGNMENT, name, inputs, arguments, [target])

    def _update(self, update: Any) -> Operation | None:
        kind, other = self._type(update.lhs), self._type(update.rhs)
        if not (
            is_array(kind) and kind.ndim >= max(1, getattr(other, "ndim", 0)) and is_plain(other)
        ):
            return None
        items = kind.dtype, getattr(other, "dtype", other)
        is_complex = any(isinstance(each, types.Complex) for each in items)
        may_raise = (is_complex and update.fn in _DIVISIONS) or (
            update.fn is operator.ipow and not isinstance(kind.dtype, types.Float)
        )
        if may_raise or update.fn is operator.imatmul or self._type(self._statement.target) != kind:
            return None
        arguments, inputs = {"a": update.lhs, "b": update.rhs}, self._arrays_among(update.rhs)
        return Operation(
            self._statement, Role.ASSIGNMENT, "update", inputs, arguments, [update.lhs]
        )

    def _call(self, call: Any) -> Operation | None:
        module, name = self._variables.callee(call)
        name = _ALIASES.get(name, name)
        is_numpys = module in ("numpy", "method")
        if not is_numpys or name not in _PARAMETERS or call.vararg or call.varkwarg:
            return None
        given = [call.func, *call.args] if module == "method" else call.args
        arguments = dict(zip(_PARAMETERS[name], given, strict=False)) | dict(call.kws)
        if len(given) > len(_PARAMETERS[name]) or not arguments.keys() <= {*_PARAMETERS[name]}:
            return None
        arguments = {key: each for key, each in arguments.items() if self._type(each) != types.none}
        arguments.pop("dtype", None)  # the result's type has it
        if name in FOLDS or name in SPREADS:
            return self._reduction(name, **arguments) if "a" in arguments else None
        if name == "transpose":
            return self._view(name, arguments.get("a"))
        if name in _FILLS:
            return self._fill(name, arguments)
        return self._producer(name, arguments) if self._is_known(name, arguments) else None

    def _is_known(self, name: str, arguments: dict[str, Any]) -> bool:
        kinds = {key: types.unliteral(self._type(each)) for key, each in arguments.items()}
        if name == "where":
            return len(kinds) == 3 and is_array(kinds["condition"])
        if name == "outer":
            return len(kinds) == 2 and all(map(self._is_vector, arguments.values()))
        if name == "arange":
            return "start" in kinds and all(each in _BOUNDS for each in kinds.values())
        array = kinds.pop("a", None)
        if name == "clip" and is_array(array) and isinstance(array.dtype, REAL):
            return bool(kinds) and all(
                isinstance(k, types.Integer | types.Float) for k in kinds.values()
            )
        return name != "clip" and is_array(array)

    def _fill(self, name: str, arguments: dict[str, Any]) -> Operation | None:
        value, shape = (self._type(arguments.get(key)) for key in ("fill_value", "shape"))
        if name.startswith("full") and not (is_plain(value) and not is_array(value)):
            return None
        if name.endswith("_like"):
            is_known = is_array(self._type(arguments.get("a")))
        else:
            is_known = all(isinstance(p, types.Integer) and p.signed for p in parts_of(shape))
        return Operation(self._statement, Role.PRODUCER, name, [], arguments) if is_known else None

    def _reduction(self, name: str, a: Any, axis: Any = None) -> Operation | None:
        kind, result = self._type(a), self._type(self._statement.target)
        if not (is_array(kind) and kind.ndim and is_plain(result)):
            return None
        is_ordering = "min" in name or "max" in name
        if is_ordering and not isinstance(kind.dtype, types.Integer | types.Float):
            return None
        if name in SPREADS and not isinstance(kind.dtype, REAL):
            return None
        found = Operation(self._statement, Role.REDUCTION, name, [a])
        if axis is None:
            return found
        number = self._variables.constant(axis)
        if type(number) is not int or not -kind.ndim <= number < kind.ndim:
            return None
        if name not in _ALONG_AN_AXIS or (kind.ndim > 1) != is_array(result):
            return None
        # For an empty axis, Numba's `argmin` divides by zero. Only that error is certain.
        if is_ordering and not self._context.error_model.raise_on_fp_zero_division:
            return None
        found.axis = number % kind.ndim if kind.ndim > 1 else None
        return found


_BESIDE_A_VECTOR = types.SliceType, types.Integer
_DIVISIONS = operator.itruediv, operator.ifloordiv, operator.imod, operator.ipow
_BOUNDS = {*types.signed_domain, types.float64}


def _dimensions_of_view(array: Any, index: Any) -> int:
    parts = parts_of(index)
    added = sum(isinstance(part, types.NoneType) for part in parts)
    return int(array.ndim) + added - sum(isinstance(part, types.Integer) for part in parts)


def is_fill(operation: Operation) -> bool:
    return operation.name in _FILLS
