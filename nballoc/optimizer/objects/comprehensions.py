"""Never make a list of numbers that is only appended to, and asked for its length, sum or extremes.

Each answer is kept up to date as the items come, with Numba's operations in Numba's order. Those
cannot raise, so nobody can tell that they run early. The list's variables hold null.
"""

import operator
from typing import Any

from numba import types
from numba.core import cgutils
from numba.cpython import listobj

from nballoc.compiler.language.llvm import WORD
from nballoc.optimizer.arrays.variables import NUMBER, Variables, is_expression
from nballoc.optimizer.lowering.emitter import ONE, ZERO, Emitter, Typed
from nballoc.optimizer.objects.holdings import Holdings, copied_by, copies_from
from nballoc.optimizer.reasons import Reason

_BEATS = {"min": operator.lt, "max": operator.gt}


class _Summary:
    """What stands in for one list."""

    def __init__(self, kind: Any, answers: dict[str, Any]) -> None:
        self.kind, self.answers = kind, answers | {"len": types.intp}  # the type, by the function
        self._cells: dict[str, Any] = {}

    def _cell(self, emit: Emitter, name: str) -> Any:
        if name not in self._cells:
            kind = emit.context.get_value_type(self.answers[name])
            self._cells[name] = cgutils.alloca_once(emit.builder, kind)
        return self._cells[name]

    def answer(self, emit: Emitter, name: str) -> Typed:
        return Typed(emit.builder.load(self._cell(emit, name)), self.answers[name])

    def clear(self, emit: Emitter) -> None:
        for name, kind in self.answers.items():
            emit.builder.store(emit.context.get_constant_null(kind), self._cell(emit, name))

    def append(self, emit: Emitter, item: Typed) -> None:
        length = self.answer(emit, "len").value
        for name, kind in self.answers.items():
            old = self.answer(emit, name)
            if name == "len":
                new = emit.builder.add(length, ONE)
            elif name == "sum":
                new = emit.cast(emit.apply(operator.add, old, item), kind)
            else:
                beats = emit.apply(_BEATS[name], item, old).value
                is_first = emit.compare(length, "==", ZERO)
                new = emit.select(emit.any([is_first, beats]), item.value, old.value)
            emit.builder.store(new, self._cell(emit, name))


class Comprehensions:
    """For a function that is no generator and has no `try`."""

    def __init__(self, lowerer: Any, variables: Variables, holdings: Holdings) -> None:
        self._lowerer, self._variables = lowerer, variables
        self._steps: dict[int, tuple[_Summary, str]] = {}  # by the id of a statement
        for statement in (each for found in list(variables.writers.values()) for each in found):
            if is_expression(statement, "build_list") and not statement.value.items:
                self._consider(statement, holdings.before(statement))

    def _consider(self, start: Any, held: frozenset[str]) -> None:
        variables, kind = self._variables, self._variables.type(start.target)
        names = set(copies_from(start.target.name, variables))
        writers = [each for name in names for each in variables.writers[name] if each is not start]
        is_own = all(getattr(copied_by(each), "name", None) in names for each in writers)
        is_alike = all(variables.type(name) == kind for name in names)
        if not (isinstance(kind.dtype, NUMBER) and is_own and is_alike) or names & held:
            return
        readers = [s for name in names for s in variables.readers[name] if not copied_by(s)]
        steps = [step for each in readers for step in self._steps_of(each, held)]
        if all(name for _, name in steps):
            asked = {name: s for s, name in steps if name != "append"}
            answers = {name: variables.calltypes[s.value].return_type for name, s in asked.items()}
            summary = _Summary(kind, answers)
            self._steps.update((id(s), (summary, name)) for s, name in [*steps, (start, "clear")])

    def _steps_of(self, reader: Any, held: frozenset[str]) -> list[tuple[Any, str]]:
        """What a statement does with the list. An empty name stands for anything else."""
        variables = self._variables
        if is_expression(reader, "getattr") and reader.value.attr == "append":
            method = reader.target
            is_alone = variables.definition(method) and method.name not in held
            return [
                (each, "append" if is_alone and _callee_of(each) == method else "")
                for each in variables.readers[method.name]
            ]
        module, name = variables.callee(reader.value) if _callee_of(reader) else ("", "")
        return [(reader, name if module == "builtins" and name in ("len", "sum", *_BEATS) else "")]

    def value_of(self, kind: Any, statement: Any) -> Any:
        """None leaves the statement to others."""
        if id(statement) not in self._steps:
            return None
        lowerer, (summary, name) = self._lowerer, self._steps[id(statement)]
        emit = Emitter(lowerer.context, lowerer.builder)
        if name == "clear":
            lowerer.note(Reason.FOLDED, WORD(0))
            summary.clear(emit)
        elif name == "append":
            dtype = summary.kind.dtype
            item = Typed(lowerer._cast_var(statement.value.args[0], dtype), dtype)
            summary.append(emit, Typed(emit.settled(item), dtype))
        else:
            if name in _BEATS:
                has_items = emit.compare(summary.answer(emit, "len").value, "!=", ZERO)
                emit.refuse_unless(has_items, lambda: self._call_on_nothing(statement, summary))
            answer = summary.answer(emit, name)
            return emit.cast(Typed(emit.settled(answer), answer.type), kind)
        return lowerer.context.get_constant_null(kind)

    def _call_on_nothing(self, statement: Any, summary: _Summary) -> None:
        lowerer, name = self._lowerer, statement.value.args[0].name
        empty = listobj.ListInstance.allocate(lowerer.context, lowerer.builder, summary.kind, 0)
        lowerer.storevar(empty.value, name)
        lowerer.lower_expr(lowerer.typeof(statement.target.name), statement.value)


def _callee_of(statement: Any) -> Any:
    """The variable that a statement calls with just one argument, or None."""
    call = statement.value if is_expression(statement, "call") else None
    return call.func if call and len(call.args) == 1 and not (call.kws or call.vararg) else None
