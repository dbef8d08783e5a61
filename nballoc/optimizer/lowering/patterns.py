"""Find the statements of a block whose arrays or lists need not be made."""

import collections
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import config, ir

from nballoc.optimizer.lowering import reductions

_REAL = types.Integer | types.Float | types.Boolean
_NUMBER = types.Number | types.Boolean
_BASIC_INDEX = types.Integer | types.SliceType | types.EllipsisType | types.NoneType
_SET_ITEM = ir.SetItem | ir.StaticSetItem


class Fusion(NamedTuple):
    consumer: Any  # a statement
    reduction: str | None  # None for an assignment


def is_expression(statement: Any, *operations: str) -> bool:
    value = statement.value if isinstance(statement, ir.Assign) else None
    return isinstance(value, ir.Expr) and value.op in operations


def index_of(statement: Any) -> Any:
    """The variable that holds the index of a getitem expression or a setitem statement."""
    return statement.index if isinstance(statement.index, ir.Var) else statement.index_var


class Patterns:
    def __init__(self, blocks: Any, typemap: Any) -> None:
        self._typemap = typemap
        self._readers: dict[str, list[Any]] = collections.defaultdict(list)
        self._writers: dict[str, list[Any]] = collections.defaultdict(list)
        self._places: dict[int, tuple[list[Any], int]] = {}  # by the id of a statement
        for block in blocks.values():
            self._places.update((id(each), (block.body, at)) for at, each in enumerate(block.body))
        for statement in (each for block in blocks.values() for each in block.body):
            is_assignment = isinstance(statement, ir.Assign)
            variables = statement.list_vars()
            if is_assignment:
                self._writers[statement.target.name].append(statement)
                variables.remove(statement.target)
            for variable in variables:
                self._readers[variable.name].append(statement)

    def _type(self, variable: Any) -> Any:
        return self._typemap.get(getattr(variable, "name", None))

    def _span(self, first: Any, last: Any, body: list[Any]) -> slice | None:
        """What lies between two statements, if both are in this body, and in this order."""
        (one, start), (other, end) = (self._places.get(id(s), (None, 0)) for s in (first, last))
        return slice(start + 1, end) if one is body and other is body and start < end else None

    def _only_reader(self, statement: Any, body: list[Any]) -> Any:
        """The one statement that reads this one's result, if it follows in the same block."""
        name = statement.target.name
        if len(self._writers[name]) == len(self._readers[name]) == 1:
            reader = self._readers[name][0]
            if self._span(statement, reader, body):
                return reader
        return None

    def is_plain_expression(self, statement: Any) -> bool:
        """Whether this is an array expression of numbers, which Numba computes in C order."""
        if not is_expression(statement, "arrayexpr") or config.USING_SVML:
            return False
        kinds = [self._type(each) for each in (statement.target, *statement.value.list_vars())]
        is_array = isinstance(kinds[0], types.Array) and kinds[0].ndim and kinds[0].layout == "C"
        return bool(is_array) and all(map(_is_plain, kinds))

    def fusion(self, statement: Any, body: list[Any]) -> Fusion | None:
        """What an array expression can be fused into. Nothing in between may write or allocate."""
        kind, reader = self._type(statement.target), self._only_reader(statement, body)
        found = self._reduction(reader, kind, body) or self._assignment(reader, statement.target)
        span = found and self._span(statement, found.consumer, body)
        return found if span and all(map(self._is_inert, body[span])) else None

    def _reduction(self, reader: Any, kind: Any, body: list[Any]) -> Fusion | None:
        """`np.sum(x)` or `x.sum()`, with no other argument."""
        if is_expression(reader, "getattr"):
            name, arguments, reader = reader.value.attr, 0, self._only_reader(reader, body)
        elif is_expression(reader, "call"):
            function = getattr(self._type(reader.value.func), "typing_key", None)
            name = getattr(function, "__name__", "")
            name, arguments = name if getattr(np, name, None) is function else "", 1
        else:
            return None
        if name not in reductions.NAMES or not is_expression(reader, "call"):
            return None
        call = reader.value
        is_bare = len(call.args) == arguments and not call.kws and call.vararg is None
        is_ordered = isinstance(kind.dtype, types.Boolean) and ("min" in name or "max" in name)
        if is_bare and not is_ordered and isinstance(kind.dtype, _REAL):
            return Fusion(reader, name) if isinstance(self._type(reader.target), _REAL) else None
        return None

    def _assignment(self, reader: Any, source: Any) -> Fusion | None:
        """`a[basic index] = x` or `a += x`."""
        if is_expression(reader, "inplace_binop") and reader.value.rhs.name == source.name:
            target, index = self._type(reader.value.lhs), types.ellipsis
            if reader.value.fn.__name__ in ("imatmul", "itruediv") and not self._is_real(source):
                return None  # complex division can raise
        elif isinstance(reader, _SET_ITEM) and reader.value.name == source.name:
            target, index = self._type(reader.target), self._type(index_of(reader))
        else:
            return None
        is_array = type(target) is types.Array and target.aligned and _is_plain(target)
        if is_array and _view_dimensions(target, index) == self._type(source).ndim:
            return Fusion(reader, None)
        return None

    def _is_real(self, variable: Any) -> bool:
        return isinstance(self._type(variable).dtype, _REAL)

    def _is_inert(self, statement: Any) -> bool:
        if not isinstance(statement, ir.Assign):
            return isinstance(statement, ir.Del)
        value = statement.value
        if not isinstance(value, ir.Expr):
            return not isinstance(value, ir.Yield)
        if value.op in ("binop", "unary"):
            return all(isinstance(self._type(each), _NUMBER) for each in value.list_vars())
        if value.op == "call":
            builtin = getattr(self._type(value.func), "typing_key", None)
            kinds = [self._type(each) for each in value.args]
            return builtin is slice or (builtin is len and all(map(_is_plain, kinds)))
        if value.op not in ("getattr", "getitem", "static_getitem"):
            return value.op == "build_tuple"
        owner = self._type(value.value)
        if type(owner) is not types.Array:
            return isinstance(owner, types.Module | types.BaseTuple)
        if value.op == "getattr":
            return value.attr in ("shape", "size", "T", *reductions.NAMES)
        return _view_dimensions(owner, self._type(index_of(value))) is not None

    def stores_itself(self, statement: Any, body: list[Any]) -> bool:
        """Whether this is the last step of `a[i] += x`, which copies a view onto itself."""
        update = self._definition(statement.value, "inplace_binop")
        view = update and self._definition(update.value.lhs, "getitem", "static_getitem")
        span = view and self._span(view, statement, body)
        if not span:
            return False
        array, index = view.value.value, index_of(view.value)
        kinds = [self._type(each) for each in (array, view.target, update.target)]
        if not all(type(kind) is types.Array for kind in kinds) or index is None:
            return False
        between = body[span]
        assigned = {each.target.name for each in between if isinstance(each, ir.Assign)}
        return (
            (array.name, index.name)
            == (statement.target.name, getattr(index_of(statement), "name", 0))
            and not assigned & {array.name, index.name}
            and any(each is update for each in between)
            and update.value.fn.__name__ != "imatmul"
            and _is_plain(self._type(update.value.rhs))
            and bool(_view_dimensions(kinds[0], self._type(index)))
        )

    def _definition(self, variable: Any, *operations: str) -> Any:
        writers = self._writers[variable.name]
        return writers[0] if len(writers) == 1 and is_expression(writers[0], *operations) else None

    def literal_lists(self, statement: Any, body: list[Any]) -> list[Any]:
        """The statements that build the lists of `np.array([[...], [...]])`, and nothing else."""
        call = statement.value
        is_array = getattr(self._type(call.func), "typing_key", None) is np.array
        lists: list[Any] = []
        if is_array and call.args and self._shape(call.args[0], body, lists):
            return lists
        return []

    def _shape(self, variable: Any, body: list[Any], lists: list[Any]) -> tuple[int, ...] | None:
        """The shape of a rectangular nest of lists of numbers. It appends their statements."""
        kind = self._type(variable)
        if isinstance(kind, _NUMBER):
            return ()
        built = self._definition(variable, "build_list")
        if not (built and isinstance(kind, types.List) and self._only_reader(built, body)):
            return None
        lists.append(built)
        shapes = {self._shape(item, body, lists) for item in built.value.items}
        shape = shapes.pop() if len(shapes) == 1 else None
        return None if shape is None else (len(built.value.items), *shape)


def _is_plain(kind: Any) -> bool:
    """A number, or an array of numbers that is no subclass and is not in Fortran order."""
    if type(kind) is types.Array:
        return isinstance(kind.dtype, _NUMBER) and (kind.layout != "F" or kind.ndim < 2)
    return isinstance(kind, _NUMBER)


def _view_dimensions(array: Any, index: Any) -> int | None:
    """The dimensions of `array[index]`, or None unless that is basic indexing."""
    parts = list(index) if isinstance(index, types.BaseTuple) else [index]
    if not all(isinstance(part, _BASIC_INDEX) for part in parts):
        return None
    added = sum(isinstance(part, types.NoneType) for part in parts)
    return int(array.ndim) + added - sum(isinstance(part, types.Integer) for part in parts)
