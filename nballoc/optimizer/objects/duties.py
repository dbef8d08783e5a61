"""Decide what a function must drop when one of its generators ends.

A generator is a record in the frame of the function that has made it, and is not counted. Passing
it to another generator copies the record. So two things are told apart. Its *arguments* are the
maker's to drop, if no copy can outlive the call. Its *state* belongs to whoever alone advances it.
"""

from dataclasses import dataclass
from typing import Any

from numba import types
from numba.core import ir

from nballoc.optimizer.analysis.flow import closure
from nballoc.optimizer.arrays.variables import Variables, is_expression
from nballoc.optimizer.objects.holdings import copied_by

_ADVANCING = "iter", "next", "enumerate", "zip", "list", "sum", "min", "max", "set", "sorted"


@dataclass(eq=False)
class Duty:
    """For the generators of one type, in some variables that pass them among each other."""

    has_arguments: bool = True
    has_state: bool = True
    maker: Any = None  # the compile result of the function that makes them
    position: int | None = None  # among the arguments, if it is given to this function

    def give_up(self) -> None:
        self.has_arguments = self.has_state = False


def parts_of(kind: Any) -> dict[int, Any]:
    """The iterators that one wraps, by their positions in its value."""
    if isinstance(kind, types.EnumerateType):
        return {1: kind.source_type}
    return dict(enumerate(kind.source_types)) if isinstance(kind, types.ZipType) else {}


def generators_in(kind: Any) -> list[Any]:
    """The types of the generators that a value of this type has, also in their arguments."""
    if isinstance(kind, types.Generator):
        return [kind, *(each for part in kind.arg_types for each in generators_in(part))]
    return [each for part in parts_of(kind).values() for each in generators_in(part)]


class Duties:
    """`states` has the variables that live across each of the function's own yields."""

    def __init__(self, variables: Variables, states: list[set[str]]) -> None:
        self._variables, self._states = variables, states
        self.by_variable: dict[str, dict[Any, Duty]] = {}  # and by the generator's type
        for name in list(variables.writers):
            for kind in generators_in(variables.type(name)):
                if kind not in self.by_variable.get(name, ()):
                    self._decide(name, kind)

    def _decide(self, first: str, kind: Any) -> None:
        variables, duty = self._variables, Duty()

        def neighbours(name: str) -> list[str]:
            statements = *variables.writers[name], *variables.readers[name]
            found = (each for statement in statements for each in statement.list_vars())
            return [each.name for each in found if kind in generators_in(variables.type(each))]

        names = closure([first], neighbours)
        for name in names:
            self.by_variable.setdefault(name, {})[kind] = duty
            for statement in variables.writers[name]:
                self._judge_writer(statement, kind, duty)
            for statement in variables.readers[name]:
                self._judge_reader(statement, kind, duty)
        is_split = any(len(names.keys() & state) > 1 for state in self._states)
        has_two = any(generators_in(variables.type(name)).count(kind) > 1 for name in names)
        is_mixed = duty.maker and duty.position is not None
        if is_split or is_mixed or (has_two and not duty.has_state):  # it might end twice
            duty.give_up()

    def _judge_writer(self, statement: Any, kind: Any, duty: Duty) -> None:
        value = statement.value if isinstance(statement, ir.Assign) else None
        if isinstance(value, ir.Arg):  # only a generator has a copy of its own
            is_own = self._states and self._variables.type(statement.target) == kind
            duty.has_arguments = False
            duty.has_state &= bool(is_own) and duty.position is None
            duty.position = value.index
        elif (maker := self._maker(statement)) and maker.signature.return_type == kind:
            duty.maker = maker
        elif not (maker or self._only_advances(statement)):
            duty.give_up()

    def _judge_reader(self, statement: Any, kind: Any, duty: Duty) -> None:
        if self._only_advances(statement):
            return
        duty.has_state = False
        others = [self._variables.type(each) for each in statement.list_vars()]
        is_hidden = any(kind.name in k.name and kind not in generators_in(k) for k in others)
        if is_hidden or not is_expression(statement, "call"):  # a list, say, could keep a copy
            duty.give_up()

    def _only_advances(self, statement: Any) -> bool:
        if is_expression(statement, "call"):
            module, name = self._variables.callee(statement.value)
            return module == "builtins" and name in _ADVANCING
        is_step = is_expression(statement, "getiter", "iternext", "exhaust_iter")
        return is_step or copied_by(statement) is not None

    def _maker(self, statement: Any) -> Any:
        """The compile result of the generator function that a statement calls."""
        if not is_expression(statement, "call"):
            return None
        callee = self._variables.type(statement.value.func)
        if type(callee) is not types.Dispatcher:
            return None
        signature = self._variables.calltypes[statement.value]
        is_own = getattr(signature.return_type, "gen_func", None) is callee.dispatcher.py_func
        return callee.dispatcher.overloads.get(signature.args) if is_own else None
