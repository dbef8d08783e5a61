"""What it costs to compute an item again, in place of storing it and reading it back."""

import operator
from typing import Any, NamedTuple

import numpy as np
from numba import types

from nballoc.optimizer.arrays.effects import calls_users_function, functions_in, operations_in
from nballoc.optimizer.arrays.graph import Graph
from nballoc.optimizer.arrays.operations import Operation, Role

_SPARE = 16  # the loads and cheap operations that take about as long as a trip through memory
_SLOW = 100
DEEPEST = 80  # operations in a row. Emitting each takes a few frames of Python's stack

_EXACT = {  # none of these rounds, so `fastmath` cannot change its result
    *(operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne),
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    *(operator.and_, operator.or_, operator.xor, operator.invert, operator.neg, operator.pos),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not, np.negative, np.positive),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, operator.lshift, operator.rshift),
    *(np.absolute, np.fabs, np.minimum, np.maximum, np.fmin, np.fmax, np.sign, np.copysign),
    *(np.floor, np.ceil, np.trunc, np.rint, np.isnan, np.isinf, np.isfinite, np.conjugate),
    *(min, max),
}
_CHEAP = {
    *(operator.add, operator.sub, operator.mul, np.add, np.subtract, np.multiply, np.square),
    *(operator.iadd, operator.isub, operator.imul, operator.iand, operator.ior, operator.ixor),
    *_EXACT,
}
_ONE_INSTRUCTION = operator.truediv, operator.itruediv, np.divide, np.reciprocal, np.sqrt


def is_small_power(function: Any, operands: list[Any]) -> bool:
    """Numba turns such a power into products."""
    exponent = getattr(operands[-1], "value", None)
    return function is operator.pow and type(exponent) is int and 0 <= exponent <= 0x10000


def depth_of(tree: Any) -> int:
    depth, level = 0, [tree]
    while level := [part for each in level if isinstance(each, tuple) for part in each[1]]:
        depth += 1
    return depth


def is_slow(function: Any) -> bool:
    return function not in _CHEAP


def is_library_call(function: Any) -> bool:
    """Such a one takes ten times as long as a division, and leaves its loop without vectors."""
    return is_slow(function) and function not in _ONE_INSTRUCTION


class Cost(NamedTuple):
    """Of one item, with all that would be fused into it."""

    work: int
    rounds: bool

    def may_repeat(self, times: int) -> bool:
        return self.work * (times - 1) <= _SPARE


def of_all(graph: Graph) -> dict[Operation, Cost]:
    """For each producer, and each view of one."""
    costs: dict[Operation, Cost] = {}
    for operation in graph:
        makers = {each: costs[each] for each in graph.makers(operation) if each in costs}
        if operation.role is Role.PRODUCER or (operation.role is Role.VIEW and makers):
            work, rounds = _own_cost(operation, graph)
            work += len(operation.inputs) - len(makers)
            for maker, cost in makers.items():
                is_kept = len(graph.item_readers(maker.result)) > 1 and not cost.may_repeat(2)
                work, rounds = work + (1 if is_kept else cost.work), rounds or cost.rounds
            costs[operation] = Cost(work, rounds)
    return costs


def _own_cost(operation: Operation, graph: Graph) -> Cost:
    kinds = [graph.variables.type(v) for v in (operation.result, *operation.arguments.values())]
    items = [getattr(kind, "dtype", kind) for kind in kinds]
    has_floats = any(isinstance(each, types.Float | types.Complex) for each in items)
    if operation.role is Role.VIEW:
        return Cost(0, False)
    if operation.name in ("gather", "mask"):
        return Cost(_SPARE // 2, False)
    if operation.name == "expression":
        tree = operation.statement.value.expr
        functions = functions_in(tree)
        slow = _count_slow(tree) + calls_users_function(tree)
        if any(isinstance(each, types.Complex) for each in items):
            slow += functions.count(np.absolute)
        return Cost(len(functions) + _SLOW * slow, not _EXACT.issuperset(functions))
    is_dear = operation.name == "updated" and is_slow(operation.statement.value.fn)
    return Cost(_SLOW if is_dear else 1, has_floats and operation.name in _ROUNDING)


_ROUNDING = "updated", "outer", "arange"


def _count_slow(tree: Any) -> int:
    return sum(is_slow(each[0]) and not is_small_power(*each) for each in operations_in(tree))
