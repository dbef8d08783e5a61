"""Which variables may hold a value at each statement, and which of them are copies of each other.

A variable of Numba's holds one count on each reference in it, from its assignment to its `del`.
At any other time it is null.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from numba.core import ir

from nballoc.optimizer.analysis.flow import closure
from nballoc.optimizer.arrays.variables import Variables, is_expression, is_parallel_loop


class Holdings:
    """For the variables that `is_wanted`."""

    def __init__(self, bodies: dict[int, list[Any]], is_wanted: Callable[[str], bool]) -> None:
        statements = (each for body in bodies.values() for each in body)
        self._deleted = {each.value for each in statements if isinstance(each, ir.Del)}
        self._is_wanted = is_wanted
        self._before: dict[int, frozenset[str]] = {}
        at_start, waiting = {min(bodies): frozenset[str]()}, {min(bodies)}
        while waiting:
            waiting.remove(label := min(waiting))
            held = self._through(bodies[label], at_start[label])
            for target in bodies[label][-1].get_targets():
                if target not in at_start or not held <= at_start[target]:
                    at_start[target] = held | at_start.get(target, held)
                    waiting.add(target)

    def before(self, statement: Any) -> frozenset[str]:
        return self._before.get(id(statement), frozenset())

    def stranded(self, body: list[Any], handler: list[Any]) -> frozenset[str]:
        """Those whose `del` an error may skip, as it jumps from a block to its handler."""
        return frozenset().union(*map(self.before, body)) - self.before(handler[0])

    def during(self, statement: Any) -> frozenset[str]:
        """A parallel loop assigns some variables before it can raise."""
        own = self._assigned_by(statement) if is_parallel_loop(statement) else ()
        return self.before(statement).union(own)

    def _through(self, body: list[Any], held: frozenset[str]) -> frozenset[str]:
        for statement in body:
            self._before[id(statement)] = held
            if isinstance(statement, ir.Del) and statement.value in held:
                held -= {statement.value}
            elif assigned := self._assigned_by(statement):
                held = held.union(assigned)
        return held

    def _assigned_by(self, statement: Any) -> list[str]:
        if is_parallel_loop(statement):
            names = [each.name for each in statement.list_vars() if each.name in self._deleted]
        else:
            names = [statement.target.name] if isinstance(statement, ir.Assign) else []
        return list(filter(self._is_wanted, names))


def copied_by(statement: Any) -> Any:
    """The variable that an assignment merely copies, or None."""
    if is_expression(statement, "cast"):
        return statement.value.value
    is_copy = isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Var)
    return statement.value if is_copy else None


def copies_from(name: str, variables: Variables) -> Iterable[str]:
    """The variables that copies may give this one's value, itself included."""

    def targets(source: str) -> list[str]:
        return [each.target.name for each in variables.readers[source] if copied_by(each)]

    return closure([name], targets)


class Sequel(NamedTuple):
    """What follows an assignment, as long as that is only copies and deletions."""

    dying: list[str]  # the variables that lose their earlier values, which nothing has copied
    results: set[str]  # those that have the assigned value
    touched: set[str]  # by the copies
    statement: Any  # the first of another kind


def sequel_of(assignment: Any, body: list[Any]) -> Sequel:
    start = next(at for at, each in enumerate(body) if each is assignment) + 1
    dying, results, touched = [assignment.target.name], {assignment.target.name}, set[str]()
    for statement in body[start:]:
        if source := copied_by(statement):
            touched.add(source.name)
        elif not isinstance(statement, ir.Del):
            break
        name = statement.target.name if source else statement.value
        if name not in touched and name not in dying:
            dying.append(name)
        if source:
            touched.add(name)
            (results.add if source.name in results else results.discard)(name)
    return Sequel(dying, results, touched, statement)


def after_deletions(body: list[Any], statement: Any) -> tuple[list[str], Any]:
    """The variables that are deleted right after a statement, and the statement after that."""
    start = next(at for at, each in enumerate(body) if each is statement) + 1
    end = next(at for at in range(start, len(body)) if not isinstance(body[at], ir.Del))
    return [each.value for each in body[start:end]], body[end]
