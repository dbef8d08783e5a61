"""The array operations of one basic block, and the order of its statements."""

import bisect
import operator
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from numba.core import ir

from nballoc.optimizer.arrays.effects import SHAPE_ATTRIBUTES, Effects
from nballoc.optimizer.arrays.operations import Operation, Role, recognise
from nballoc.optimizer.arrays.variables import (
    GET_ITEM,
    Variables,
    index_of,
    is_array,
    is_expression,
    is_plain,
)

_LIKE = "empty_like", "zeros_like", "ones_like", "full_like"


class Graph:
    """`is_pure` says whether an expression can neither raise nor have a side effect."""

    def __init__(
        self,
        body: list[Any],
        effects: Effects,
        variables: Variables,
        context: Any,
        is_pure: Callable[[Operation], bool],
    ) -> None:
        self.body, self.effects, self.variables = body, effects, variables
        self._positions = {id(each): at for at, each in enumerate(body)}
        self.deletions: dict[str, list[int]] = {}  # the positions, by variable
        for at, statement in enumerate(body):
            if isinstance(statement, ir.Del):
                self.deletions.setdefault(statement.value, []).append(at)
        self._operations: dict[int, Operation] = {}
        self.impure: set[int] = set()  # by id
        for statement in body:
            found = recognise(statement, variables, context)
            if found and found.name == "expression" and not is_pure(found):
                self.impure.add(id(statement))
            elif found:
                self._operations[id(statement)] = self._refined(found)

    def __iter__(self) -> Iterator[Operation]:
        return iter(list(self._operations.values()))

    def drop(self, operation: Operation) -> None:
        """Leave its statement to Numba."""
        del self._operations[id(operation.statement)]

    def at(self, statement: Any) -> Operation | None:
        return self._operations.get(id(statement))

    def position(self, statement: Any) -> int | None:
        """None for a statement of another block."""
        return self._positions.get(id(statement))

    def place(self, operation: Operation) -> int:
        return self._positions[id(operation.statement)]

    def maker(self, variable: Any, reader: Operation) -> Operation | None:
        """The view or the producer that has made this input earlier in the block."""
        found = self.at(self.variables.definition(variable))
        is_earlier = found and self.place(found) < self.place(reader)
        return found if found and is_earlier and found.role in (Role.VIEW, Role.PRODUCER) else None

    def makers(self, reader: Operation) -> list[Operation]:
        return [found for each in reader.inputs if (found := self.maker(each, reader))]

    def item_readers(self, variable: Any) -> list[Any]:
        """The statements that need more of an array than its shape."""
        readers = self.variables.readers[variable.name]
        return [each for each in readers if not self._reads_only_shape(each, variable)]

    def _reads_only_shape(self, statement: Any, variable: Any) -> bool:
        if is_expression(statement, "getattr"):
            return bool(statement.value.attr in SHAPE_ATTRIBUTES)
        if not is_expression(statement, "call"):
            return False
        call = statement.value
        is_first = call.args[:1] == [variable] and call.list_vars().count(variable) == 1
        module, name = self.variables.callee(call)
        return is_first and (name == "len" or (module == "numpy" and name in _LIKE))

    def _refined(self, found: Operation) -> Operation:
        """An update of a new array that nothing else has read is just another producer."""
        if found.name == "update":
            maker = self.maker(found.in_memory[0], found)
            is_new = maker and maker.role is Role.PRODUCER and maker.result not in found.inputs
            if maker and is_new and len(self.item_readers(maker.result)) == 1:
                inputs = [maker.result, *found.inputs]
                return Operation(found.statement, Role.PRODUCER, "updated", inputs, found.arguments)
        if found.name == "set" and self._stores_itself(found):
            return Operation(
                found.statement, Role.ASSIGNMENT, "nothing", [], {}, found.inputs + found.in_memory
            )
        return found

    def _stores_itself(self, store: Operation) -> bool:
        """Whether this is the last step of `a[i] += x`, which copies a view onto itself."""
        statement, variables = store.statement, self.variables
        update = variables.definition(statement.value, "inplace_binop")
        view = update and variables.definition(update.value.lhs, *GET_ITEM)
        start, middle = self.position(view), self.position(update)
        if start is None or middle is None or not start < middle < self.place(store):
            return False
        names = [getattr(each, "name", 0) for each in (view.value.value, index_of(view.value))]
        between = self.body[start : self.place(store)]
        return (
            names == [statement.target.name, index_of(statement).name]
            and not any(isinstance(s, ir.Assign) and s.target.name in names for s in between)
            and is_array(variables.type(view.target))
            and is_plain(variables.type(update.value.rhs))
            and update.value.fn is not operator.imatmul
        )

    @cached_property
    def _writes(self) -> list[tuple[int, list[Any] | None]]:
        found = ((at, self._written_by(each)) for at, each in enumerate(self.body))
        return [(at, written) for at, written in found if written != []]

    def _written_by(self, statement: Any) -> list[Any] | None:
        operation = self.at(statement)
        if operation and (operation.role is not Role.ASSIGNMENT or operation.name == "nothing"):
            return []
        return self.effects.written_by(statement)

    def first_write(self, start: int, end: int, arrays: list[Any]) -> Any:
        """The first statement between two positions that may write to one of these, or None."""
        first = bisect.bisect_right(self._writes, start, key=operator.itemgetter(0))
        for at, written in self._writes[first:]:
            if at >= end:
                break
            pairs = ((one, other) for one in written or () for other in arrays)
            if written is None or not all(self.effects.are_apart(*pair) for pair in pairs):
                return self.body[at]
        return None

    def base_of(self, variable: Any) -> tuple[Any, int]:
        """The array of which this block has made it a view, and where it began to; or itself."""
        start = len(self.body)
        while (view := self.at(self.variables.definition(variable))) and view.role is Role.VIEW:
            if self.place(view) >= start:
                break
            variable, start = view.inputs[0], self.place(view)
        return variable, start

    def stays_alive(self, variable: Any, start: int, end: int) -> bool:
        """Whether some variable keeps this one's memory from being freed, between two positions."""
        base, first = self.base_of(variable)
        writers = (self.position(each) or 0 for each in self.variables.writers[base.name])
        ends = *self.deletions.get(base.name, ()), *writers
        return not any(min(start, first) <= at <= end for at in ends)
