"""Find the reductions that can share one pass over their operands.

The pass runs at the first of them. The later ones keep their statements, which raise their errors
in Numba's order and then take their results from the pass.
"""

from typing import Any

from numba.core import ir

from nballoc.optimizer.arrays.graph import Graph
from nballoc.optimizer.arrays.operations import FOLDS, Operation, Role

_MOST = 8  # more would not fit the registers
_EARLY = "alias", "expression", "where", "clip", "astype", "mask"  # may be computed early


def shared_passes(graph: Graph) -> dict[Operation, list[Operation]]:
    """For each reduction that shares a pass, all the members of that pass."""
    passes: list[tuple[list[Operation], set[Any]]] = []
    for each in graph:
        if each.role is Role.REDUCTION and each.name in FOLDS and each.axis is None:
            operands = operands_of(each, graph)
            for members, shared in passes[-_MOST:]:
                if shared & operands and len(members) < _MOST and _fits(each, members[0], graph):
                    members.append(each)
                    shared.update(operands)
                    break
            else:
                passes.append(([each], operands))
    return {each: members for members, _ in passes if len(members) > 1 for each in members}


def operands_of(reader: Operation, graph: Graph) -> set[Any]:
    """The arrays from whose shapes that of its input is broadcast.

    Each is a variable's name, with the number of times that the block has assigned it by then.
    """
    found, readers = set[Any](), [reader]
    for operation in readers:  # which grows
        for variable in operation.inputs:
            maker = graph.maker(variable, operation)
            if maker is None or maker.name not in _EARLY:
                places = map(graph.position, graph.variables.writers[variable.name])
                earlier = sum(at is not None and at < graph.place(operation) for at in places)
                found.add((variable.name, earlier))
            elif maker not in readers:
                readers.append(maker)
    return found


def order_of(reduction: Operation, graph: Graph) -> str:
    """The order in which Numba visits the items."""
    kind = graph.variables.type(reduction.inputs[0])
    return "F" if kind.layout == "F" and not reduction.name.startswith("arg") else "C"


def _fits(member: Operation, first: Operation, graph: Graph) -> bool:
    start, end = graph.place(first), graph.place(member)
    one, other = (graph.variables.type(each.inputs[0]).ndim for each in (member, first))
    if one != other or (one > 1 and order_of(member, graph) != order_of(first, graph)):
        return False
    between = graph.body[start:end]
    assigned = {each.target.name: each for each in between if isinstance(each, ir.Assign)}
    arrays: list[Any] = []
    waiting = list(member.inputs)
    for variable in waiting:  # which grows
        statement = assigned.get(variable.name)
        maker = graph.at(statement)
        if statement is None:
            arrays += [variable] if hasattr(graph.variables.type(variable), "ndim") else []
        elif not graph.variables.definition(variable):
            return False
        elif maker and maker.name in _EARLY:
            waiting += [v for v in (*maker.inputs, *maker.arguments.values()) if v not in waiting]
        elif not isinstance(statement.value, ir.Const | ir.Global | ir.FreeVar) or hasattr(
            graph.variables.type(variable), "ndim"
        ):
            return False
    return graph.first_write(start, end, arrays) is None
