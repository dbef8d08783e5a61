"""Copy the typed statements of short helpers into their callers, so that one graph has both.

A copy means what the helper's own code means. It has the types and the frozen globals from the
helper's compilation, and is made only if both functions have the same options for arithmetic.
"""

import copy
import itertools
from typing import Any

from numba import types
from numba.core import compiler, ir

from nballoc.optimizer.arrays.variables import NUMBER, SET_ITEM, is_array, is_expression

_MOST_STATEMENTS = 160  # that one call may bring in, with those of the helpers below it
_PLAIN_CALLS = types.Function | types.BoundFunction | types.NumberClass | types.Dispatcher
_UNCHANGING = NUMBER | types.NoneType | types.SliceType | types.EllipsisType | types.DTypeSpec
_UNCHANGING |= _PLAIN_CALLS | types.Module


class Helpers:
    """It adds the variables and the calls of its copies to the caller's tables of types."""

    def __init__(self, context: Any, typemap: Any, calltypes: Any) -> None:
        self._context, self._typemap, self._calltypes = context, typemap, calltypes
        self._numbers = itertools.count(len(typemap))
        self._copies: list[Any] = []  # so that no id is used twice
        self.places: dict[int, Any] = {}  # by a statement's id: the line that answers for it

    def expanded(self, statement: Any, made: set[str]) -> list[Any]:
        """The statements that stand for one. `made` has the arrays that its block has computed."""
        self._room = _MOST_STATEMENTS
        return self._expanded(statement, made)

    def _expanded(self, statement: Any, made: set[str]) -> list[Any]:
        callee = self._callee(statement, made)
        body = _straight_line(callee.type_annotation) if callee else []
        arguments = self._arguments(statement.value, callee) if body else None
        if not arguments or (size := sum(not isinstance(s, ir.Del) for s in body)) > self._room:
            return [statement]
        self._room -= size
        copies = _Copier(self._typemap, self._calltypes, callee, f"$helper{next(self._numbers)}.")
        statements = copies.of(body, arguments, statement)
        self._copies += statements
        place = self.places.get(id(statement))
        if place or not hasattr(callee.library, "findings"):  # a plain helper's lines are not shown
            self.places.update((id(each), place or statement.loc) for each in statements)
        inner = {each.target.name for each in statements if isinstance(each, ir.Assign)}
        return [each for outer in statements for each in self._expanded(outer, inner)]

    def _callee(self, statement: Any, made: set[str]) -> Any:
        """The compile result of a helper that gives or takes an array which might be fused."""
        if not is_expression(statement, "call"):
            return None
        call, kind = statement.value, self._typemap[statement.value.func.name]
        if type(kind) is not types.Dispatcher or call.vararg or call.varkwarg:
            return None
        signature = self._calltypes[call]
        takes = any(is_array(self._typemap[v.name]) and v.name in made for v in call.list_vars())
        callee = kind.dispatcher.overloads.get(signature.args)
        if callee is None or callee.objectmode or not (takes or is_array(signature.return_type)):
            return None
        is_usual = kind.dispatcher._compiler.pipeline_class is compiler.Compiler
        is_alike = arithmetic_of(callee.target_context) == arithmetic_of(self._context)
        is_exact = callee.signature.return_type == signature.return_type
        return callee if is_usual and is_alike and is_exact else None

    def _arguments(self, call: Any, callee: Any) -> list[Any] | None:
        """A variable for each parameter, or the constant that stands in for an omitted one."""
        declared = self._calltypes[call].pysig
        if any(each.kind is each.VAR_POSITIONAL for each in declared.parameters.values()):
            return None
        given = declared.bind(*call.args, **dict(call.kws)).arguments
        found, typemap = [], callee.type_annotation.typemap
        for name, kind in zip(declared.parameters, callee.signature.args, strict=True):
            if isinstance(kind, types.Omitted) and isinstance(kind.value, int | float | None):
                found.append(ir.Const(kind.value, call.loc))
            elif name in given and typemap.get(name) == kind:
                found.append(given[name])
            else:
                return None
        return found


def arithmetic_of(context: Any) -> tuple[Any, ...]:
    fast = context.fastmath.flags if context.fastmath else set()
    return fast, type(context.error_model), bool(context.enable_boundscheck), context.enable_nrt


def _straight_line(annotation: Any) -> list[Any]:
    """The statements of a function without branches. One from Numba's disk cache has none."""
    blocks, body = dict(getattr(annotation, "blocks", {})), []
    block = blocks.pop(min(blocks), None) if blocks else None
    while block and isinstance(block.terminator, ir.Jump):
        body += block.body[:-1]
        block = blocks.pop(block.terminator.target, None)
    if not (block and isinstance(block.terminator, ir.Return)):
        return []
    body += block.body
    is_fit = all(may_be_copied(each, annotation.typemap) for each in body[:-1])
    has_work = any(is_expression(each, "arrayexpr", "call") for each in body)
    # With two helpers at each level, the copies would multiply and take long to compile.
    calls = (each.value.func.name for each in body if is_expression(each, "call"))
    helpers = sum(isinstance(annotation.typemap[name], types.Dispatcher) for name in calls)
    return body if is_fit and has_work and helpers < 2 else []


def may_be_copied(statement: Any, typemap: Any) -> bool:
    """Not if its code depends on when it is lowered, as that of a global array does."""
    if not isinstance(statement, ir.Assign):
        return isinstance(statement, ir.Del | SET_ITEM)
    value, kind = statement.value, typemap[statement.target.name]
    if isinstance(value, ir.Global | ir.FreeVar):
        return _is_unchanging(kind)
    if is_expression(statement, "getattr") and isinstance(typemap[value.value.name], types.Module):
        is_fixed = typemap[value.value.name].pymod.__name__ in ("numpy", "math")
        return _is_unchanging(kind) and (is_fixed or not isinstance(kind, NUMBER | types.BaseTuple))
    if is_expression(statement, "call"):
        callee = typemap[value.func.name]
        # The code of an `@intrinsic` may depend on the function that it is in.
        is_intrinsic = type(getattr(callee, "typing_key", None)).__name__ == "_Intrinsic"
        is_known = isinstance(callee, _PLAIN_CALLS) and not isinstance(
            callee, types.ObjModeDispatcher
        )
        return is_known and not is_intrinsic
    return not isinstance(value, ir.Yield)


def _is_unchanging(kind: Any) -> bool:
    if isinstance(kind, types.BaseTuple):
        return all(map(_is_unchanging, kind))
    return isinstance(kind, _UNCHANGING) and not isinstance(kind, types.ObjModeDispatcher)


class _Copier:
    """A common prefix keeps the order of the names, by which Numba numbers operands in errors."""

    def __init__(self, typemap: Any, calltypes: Any, callee: Any, prefix: str) -> None:
        self._typemap, self._calltypes, self._prefix = typemap, calltypes, prefix
        self._own = callee.type_annotation
        self._variables: dict[int, Any] = {}  # by the id of the original
        self._scope = ir.Scope(None, ir.unknown_loc)

    def of(self, body: list[Any], arguments: list[Any], call: Any) -> list[Any]:
        *statements, last = map(self._copied, body)
        for each in statements:
            if isinstance(each, ir.Assign) and isinstance(each.value, ir.Arg):
                each.value = arguments[each.value.index]
        result = ir.Assign(last.value, call.target, call.loc)
        return [*statements, result, ir.Del(last.value.name, call.loc)]

    def _renamed(self, name: str) -> str:
        if self._prefix + name not in self._typemap:
            self._typemap[self._prefix + name] = self._own.typemap[name]
        return self._prefix + name

    def _copied(self, node: Any) -> Any:
        if isinstance(node, ir.Var):
            renamed = ir.Var(self._scope, self._renamed(node.name), node.loc)
            return self._variables.setdefault(id(node), renamed)
        if isinstance(node, ir.Del):
            return ir.Del(self._renamed(node.value), node.loc)
        if type(node) in (list, tuple):
            return type(node)(map(self._copied, node))
        if isinstance(node, ir.Expr):
            parts = {key: self._copied(each) for key, each in node._kws.items()}
            copied = ir.Expr(node.op, node.loc, **parts)
        elif isinstance(node, ir.Stmt):
            copied = copy.copy(node)
            vars(copied).update((key, self._copied(each)) for key, each in vars(node).items())
        else:
            return dict(self._copied(list(node.items()))) if type(node) is dict else node
        if node in self._own.calltypes:
            self._calltypes[copied] = self._own.calltypes[node]
        return copied
