"""What a statement may write, and which arrays may share memory. The unknown may do anything."""

from typing import Any

import numpy as np
from numba import types
from numba.core import ir

from nballoc.optimizer.arrays.variables import (
    GET_ITEM,
    NUMBER,
    SET_ITEM,
    UNKNOWN,
    Variables,
    index_of,
    is_array,
    is_basic,
    is_expression,
    is_plain,
    parts_of,
)

# The functions and methods that write no array, with the number of arguments before any `out`.
# These give a new array or a number.
_MAKING = {
    **dict.fromkeys(("sum", "prod", "mean", "var", "std", "min", "max", "amin", "amax"), 2),
    **dict.fromkeys(("argmin", "argmax", "any", "all", "count_nonzero", "cumsum", "cumprod"), 2),
    **dict.fromkeys(("empty", "zeros", "ones", "empty_like", "zeros_like", "ones_like"), 2),
    **dict.fromkeys(("copy", "astype", "flatten", "dot", "vdot", "outer", "cross", "roll"), 2),
    **dict.fromkeys(("median", "argsort", "triu", "tril", "trace", "append", "repeat"), 2),
    **dict.fromkeys(("full", "full_like", "where", "clip", "linspace", "interp"), 3),
    **dict.fromkeys(("arange", "eye"), 4),
}
_VIEWING = "reshape", "ravel", "transpose", "expand_dims", "flip"  # these may give a view
_BUILTINS = "len", "slice", "range", "int", "float", "bool", "complex", "abs", "min", "max", "round"
_RANDOM = "random", "rand", "randn", "normal", "uniform", "randint", "standard_normal"
_ALGEBRA = "norm", "solve", "inv", "det", "cholesky"
SHAPE_ATTRIBUTES = "shape", "size", "ndim", "dtype"
_ATTRIBUTES = *SHAPE_ATTRIBUTES, "T", "real", "imag", *_MAKING, *_VIEWING
_SIMPLE = types.NoneType | types.SliceType | types.EllipsisType | types.DTypeSpec

_CALLERS, _ANY = "the caller's", "any"  # where an array may come from, besides a statement


class Effects:
    def __init__(self, variables: Variables) -> None:
        self._variables, self._type = variables, variables.type
        self._origins: dict[str, frozenset[Any]] = {}

    def written_by(self, statement: Any) -> list[Any] | None:
        """The arrays that it may write, or None for any."""
        if isinstance(statement, SET_ITEM):
            return [statement.target] if is_array(self._type(statement.target)) else None
        if not isinstance(statement, ir.Assign):
            return [] if isinstance(statement, ir.Del | ir.Print) else None
        value = statement.value
        if not isinstance(value, ir.Expr):
            return None if isinstance(value, ir.Yield) else []
        if not self._is_understood(value):
            return None
        is_update = value.op == "inplace_binop" and is_array(self._type(value.lhs))
        return [value.lhs] if is_update else []

    def _is_understood(self, value: Any) -> bool:
        if value.op == "getattr":
            owner = self._type(value.value)
            is_known = is_plain(owner) and value.attr in _ATTRIBUTES
            return is_known or isinstance(owner, types.Module)
        if value.op == "call":
            arguments = *value.args, *dict(value.kws).values()
            return self._is_harmless_call(value) and all(map(self._is_simple, arguments))
        if value.op == "build_tuple" and all(map(self._is_constant, value.items)):
            return True  # such as the names of a call's keywords, from Python 3.13 on
        if value.op == "arrayexpr" and calls_users_function(value.expr):
            return False
        is_known = value.op in (*GET_ITEM, "binop", "unary", "inplace_binop", "arrayexpr")
        is_known |= value.op in ("build_tuple", "exhaust_iter", "cast")
        return is_known and all(map(self._is_simple, value.list_vars()))

    def _is_constant(self, variable: Any) -> bool:
        return self._variables.constant(variable) is not UNKNOWN

    def _is_simple(self, variable: Any) -> bool:
        """Whether it is of a type for which nobody can have changed what the operators do."""

        def is_simple(kind: Any) -> bool:
            if type(kind) in (types.Tuple, types.UniTuple):
                return all(map(is_simple, kind))
            return is_plain(kind) or isinstance(kind, _SIMPLE)

        return is_simple(self._type(variable))

    def _is_harmless_call(self, call: Any) -> bool:
        module, name = self._variables.callee(call)
        if call.vararg or call.varkwarg or "out" in dict(call.kws):
            return False
        if module in ("numpy", "method"):
            function = getattr(np, name, None)
            most = function.nin if isinstance(function, np.ufunc) else _MAKING.get(name, -1)
            return name in _VIEWING or len(call.args) + (module == "method") <= most
        known = {"builtins": _BUILTINS, "numpy.random": _RANDOM, "numpy.linalg": _ALGEBRA}
        return module == "math" or name in known.get(module, ())

    def viewed_by(self, statement: Any) -> Any:
        """The array whose memory the result of this statement may be part of, or None."""
        value = statement.value if isinstance(statement, ir.Assign) else None
        if not isinstance(value, ir.Var | ir.Expr) or not is_array(self._type(statement.target)):
            return None
        if isinstance(value, ir.Var):
            source = value
        elif value.op == "inplace_binop":
            source = value.lhs
        elif value.op in GET_ITEM:
            index = self._type(index_of(value))
            source = value.value if index is not None and is_basic(index) else None
        elif value.op == "call":
            module, name = self._variables.callee(value)
            first = [value.func] if module == "method" else value.args
            source = first[0] if first and module and name in _VIEWING else None
        else:
            source = value.value if value.op in ("cast", "getattr") else None
        is_known = self.written_by(statement) is not None and is_array(self._type(source))
        return source if is_known else None

    def makes_array(self, statement: Any) -> bool:
        """Whether it is sure to give a new array, to which nothing else refers."""
        if not isinstance(statement, ir.Assign) or not is_array(self._type(statement.target)):
            return False
        if self.written_by(statement) != []:
            return False
        value = statement.value
        if is_expression(statement, "call"):
            module, name = self._variables.callee(value)
            return module == "numpy.random" or (module in ("numpy", "method") and name in _MAKING)
        if is_expression(statement, *GET_ITEM) and is_array(self._type(value.value)):
            parts = parts_of(self._type(index_of(value)))
            return any(is_array(part) and part.ndim for part in parts)
        return is_expression(statement, "arrayexpr", "binop")

    def may_allocate(self, statement: Any) -> bool:
        if self.written_by(statement) is None:
            return True
        is_call = is_expression(statement, "call") and self.viewed_by(statement) is None
        is_number = is_call and isinstance(self._type(statement.target), NUMBER)
        return self.makes_array(statement) or (
            is_call and not is_number and self._takes_array(statement)
        )

    def _takes_array(self, statement: Any) -> bool:
        return any(is_array(self._type(each)) for each in statement.list_vars())

    def are_apart(self, one: Any, other: Any) -> bool:
        """Whether two arrays are sure to share no memory. A new one cannot be the caller's."""
        first, second = self._origins_of(one), self._origins_of(other)
        return _ANY not in first and _ANY not in second and first.isdisjoint(second)

    def is_callers(self, variable: Any) -> bool:
        return self._origins_of(variable) == {_CALLERS}

    def _origins_of(self, variable: Any) -> frozenset[Any]:
        if variable.name not in self._origins:
            found, seen, waiting = set[Any](), {variable.name}, [variable.name]
            for name in waiting:  # which grows
                for writer in self._variables.writers[name] or [None]:
                    if (source := self.viewed_by(writer)) is None:
                        found.add(self._origin_at(writer))
                    elif source.name not in seen:
                        seen.add(source.name)
                        waiting.append(source.name)
            self._origins[variable.name] = frozenset(found)
        return self._origins[variable.name]

    def _origin_at(self, statement: Any) -> Any:
        if self.makes_array(statement):
            return id(statement)
        value = statement.value if isinstance(statement, ir.Assign) else None
        is_given = isinstance(value, ir.Arg | ir.Global | ir.FreeVar)
        return _CALLERS if is_given else _ANY


def operations_in(tree: Any) -> list[Any]:
    """Each function in the tree of one of Numba's array expressions, with its operands."""
    parts = [tree]
    for each in parts:  # which grows
        parts += each[1] if isinstance(each, tuple) else ()
    return [each for each in parts if isinstance(each, tuple)]


def functions_in(tree: Any) -> list[Any]:
    return [function for function, _ in operations_in(tree)]


def calls_users_function(tree: Any) -> bool:
    """Such as one from `@vectorize`."""
    return not all(
        getattr(each, "__module__", "") == "_operator" or getattr(np, each.__name__, None) is each
        for each in functions_in(tree)
    )
