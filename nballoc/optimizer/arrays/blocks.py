"""Save an array that must exist its own block, or the work of filling it."""

from typing import Any

from numba.core import ir

from nballoc.optimizer.arrays.operations import Operation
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
    while (
        maker := plan.graph.at(plan.graph.variables.definition(variable))
    ) and maker.name == "alias":
        variable = maker.inputs[0]
    return variable


def _dies(owner: Any, loop: Operation, plan: Plan) -> bool:
    graph, variables = plan.graph, plan.graph.variables
    names = {owner.name: True}  # with its views, and whether each has every item where it was
    waiting = [owner]
    for variable in waiting:  # which grows
        made, readers = variables.definition(variable), graph.item_readers(variable)
        is_here = variable.name in graph.deletions
        if not made or not (
            is_here or (variable is not owner and _is_passing(made, readers, plan))
        ):
            return False
        for statement in readers:
            reader, at = graph.at(statement), graph.position(statement)
            if at is not None and (plan.last_read(reader) if reader else at) > graph.place(loop):
                return False
            is_own = reader is loop or (reader and reader.name == "updated")
            if not is_own and graph.effects.viewed_by(statement) == variable:
                is_same = names[variable.name] and getattr(reader, "name", "") == "alias"
                names[statement.target.name] = is_same
                waiting.append(statement.target)
            elif not (is_own or _keeps_nothing(statement, variable, plan)) or (
                reader and not _is_in_step(reader, variable, loop, plan, names[variable.name])
            ):
                return False
    return True


def _is_passing(made: Any, readers: list[Any], plan: Plan) -> bool:
    """Whether a view lives and dies in one other block."""
    blocks = {plan.graph.variables.blocks[id(each)] for each in (made, *readers)}
    return len(blocks) == 1 and plan.graph.position(made) is None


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
