"""Save an array that must exist its own block, or the work of filling it."""

from typing import Any

from numba.core import ir

from nballoc.optimizer.arrays.operations import Operation, Role
from nballoc.optimizer.arrays.plan import Plan
from nballoc.optimizer.arrays.variables import GET_ITEM, NUMBER, SET_ITEM, is_expression

_WHOLE = slice(None), Ellipsis


def donor_for(operation: Operation, plan: Plan) -> Any:
    """An operand whose block the result can take if the two have one shape, or None.

    The operand must be a new array that nothing needs afterwards, under any name. And the loop
    must read each of its items only where it writes that item.
    """
    graph = plan.graph
    kind = graph.variables.type(operation.result)
    if operation in plan.masks:
        return None
    readers = [operation]
    for reader in readers:  # which grows
        readers += [each for each in plan.fused_makers(reader) if each not in readers]
    for variable in (each for reader in readers for each in reader.inputs):
        owner = _first_name(variable, plan)
        made = graph.variables.definition(owner)
        is_new = graph.effects.makes_array(made) or getattr(graph.at(made), "name", 0) == "updated"
        is_candidate = is_new and not plan.is_fused(graph.at(made))
        if is_candidate and graph.variables.type(owner) == kind and _dies(owner, operation, plan):
            return variable
    return None


def _first_name(variable: Any, plan: Plan) -> Any:
    maker = plan.graph.at(plan.graph.variables.definition(variable))
    return _first_name(maker.inputs[0], plan) if maker and maker.name == "alias" else variable


def _dies(owner: Any, loop: Operation, plan: Plan) -> bool:
    """Whether the loop is the last to need an array, by any of its names and views."""
    graph = plan.graph
    family = [(owner, True)]  # with whether each has every item where the owner has it
    for variable, is_same in family:  # which grows
        if not _ends_here(variable, plan) and (
            variable is owner or not _is_passing(variable, plan)
        ):
            return False
        for statement in graph.item_readers(variable):
            reader, at = graph.at(statement), graph.position(statement)
            if at is not None and (plan.last_read(reader) if reader else at) > graph.place(loop):
                return False
            is_producer = reader is not None and reader.role is Role.PRODUCER
            if not is_producer and graph.effects.viewed_by(statement) == variable:
                family.append((statement.target, is_same and getattr(reader, "name", 0) == "alias"))
                continue
            if not (is_producer or _keeps_nothing(statement, variable, plan)):
                return False
            if reader and not _is_in_step(reader, variable, loop, plan, is_same):
                return False
    return True


def _ends_here(variable: Any, plan: Plan) -> bool:
    return bool(plan.graph.variables.definition(variable)) and variable.name in plan.graph.deletions


def _is_passing(view: Any, plan: Plan) -> bool:
    """Whether it lives and dies in one other block."""
    graph, made = plan.graph, plan.graph.variables.definition(view)
    statements = [made, *graph.item_readers(view)] if made else []
    blocks = {graph.variables.blocks[id(each)] for each in statements}
    return len(blocks) == 1 and graph.position(made) is None


def _keeps_nothing(statement: Any, variable: Any, plan: Plan) -> bool:
    effects = plan.graph.effects
    if effects.written_by(statement) is None:
        return False
    if isinstance(statement, SET_ITEM) or effects.makes_array(statement):
        return True
    if is_expression(statement, "inplace_binop"):
        return bool(statement.value.lhs != variable)
    is_read = is_expression(statement, "call", "binop", *GET_ITEM)
    return is_read and isinstance(plan.graph.variables.type(statement.target), NUMBER)


def _is_in_step(
    reader: Operation, variable: Any, loop: Operation, plan: Plan, is_same: bool
) -> bool:
    uses = [use for use in plan.uses_by(reader, variable) if use.loop is loop]
    is_direct = is_same and variable not in reader.in_memory
    return all(is_direct and not use.path for use in uses)


def is_overwritten(operation: Operation, plan: Plan) -> bool:
    """Whether the first thing that happens to its items is that all are assigned."""
    graph = plan.graph
    readers = graph.item_readers(operation.result)
    places = [at for each in readers if (at := graph.position(each)) is not None]
    if not graph.variables.definition(operation.result) or not places or operation in plan.masks:
        return False
    first = graph.at(graph.body[min(places)])
    if not first or first.name != "set" or graph.place(first) < graph.place(operation):
        return False
    if first.in_memory != [operation.result]:
        return False
    index = first.statement.index if isinstance(first.statement, ir.StaticSetItem) else 0
    is_whole = all(part in _WHOLE for part in (index if type(index) is tuple else [index]))
    return is_whole and operation.result not in first.inputs
