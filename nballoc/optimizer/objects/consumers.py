"""End a generator with the last variable that has it. Numba's compiled code never does.

A generator is a record in the frame of the function that has made it, and is not counted. Passing
it to another generator copies the record. So two things are told apart. Its *arguments* are the
maker's to drop, if no copy can outlive the call. Its *state* belongs to whoever alone advances it.
"""

import enum
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from numba import types
from numba.core import cgutils, ir

from nballoc.compiler import patches
from nballoc.optimizer.arrays.variables import Variables, is_expression
from nballoc.optimizer.lowering.emitter import Typed
from nballoc.optimizer.objects.errors import has_references
from nballoc.optimizer.objects.generators import abandon, handing_over, stopped_at
from nballoc.optimizer.objects.holdings import copied_by

_ADVANCING = "iter", "next", "enumerate", "zip", "list", "sum", "min", "max", "set", "sorted"


class Duty(enum.Flag):
    NONE = 0
    ARGUMENTS = enum.auto()
    STATE = enum.auto()


def generators_in(kind: Any) -> list[Any]:
    """The types of the generators that a value of this type has, also in their arguments."""
    if isinstance(kind, types.Generator):
        return [kind, *(each for part in kind.arg_types for each in generators_in(part))]
    return [each for part in _parts(kind).values() for each in generators_in(part)]


def _parts(kind: Any) -> dict[int, Any]:
    """By their positions in the value."""
    if isinstance(kind, types.EnumerateType):
        return {1: kind.source_type}
    return dict(enumerate(kind.source_types)) if isinstance(kind, types.ZipType) else {}


class Consumer:
    """For one function. `states` has the variables that live across each of its own yields."""

    def __init__(self, lowerer: Any, variables: Variables, states: list[set[str]]) -> None:
        self._lowerer, self._context, self._variables = lowerer, lowerer.context, variables
        self._names: dict[Any, list[str]] = {}  # with a repeat where a variable has two
        for name in list(variables.writers):
            for kind in generators_in(variables.type(name)):
                self._names.setdefault(kind, []).append(name)
        self._makers: dict[Any, Any] = {}  # the compile result, by the generator's type
        self._given: dict[Any, int] = {}  # the position among the function's own arguments
        self._duties = {kind: self._duty(kind, states) for kind in self._names}

    def has_duty(self, name: str) -> bool:
        return any(self._duties.get(each) for each in generators_in(self._variables.type(name)))

    def _duty(self, kind: Any, states: list[set[str]]) -> Duty:
        names, variables = self._names[kind], self._variables
        duty = Duty.ARGUMENTS | Duty.STATE
        for name in names:
            for statement in variables.writers[name]:
                duty &= self._left_by_writer(statement, kind)
            for statement in variables.readers[name]:
                duty &= self._left_by_reader(statement, kind)
        is_split = any(sum(name in state for name in names) > 1 for state in states)
        is_repeated = len(set(names)) < len(names) and Duty.STATE not in duty
        is_mixed = kind in self._given and kind in self._makers
        return Duty.NONE if is_split or is_repeated or is_mixed else duty

    def _left_by_writer(self, statement: Any, kind: Any) -> Duty:
        value = statement.value if isinstance(statement, ir.Assign) else None
        if isinstance(value, ir.Arg):  # only a generator has a copy of its own
            is_own = self._lowerer.generator_info and self._variables.type(statement.target) == kind
            is_first = self._given.setdefault(kind, value.index) == value.index
            return Duty.STATE if is_own and is_first else Duty.NONE
        if (maker := self._maker(statement)) and maker.signature.return_type == kind:
            self._makers[kind] = maker
        elif not (maker or self._only_advances(statement)):
            return Duty.NONE
        return Duty.ARGUMENTS | Duty.STATE

    def _left_by_reader(self, statement: Any, kind: Any) -> Duty:
        if self._only_advances(statement):
            return Duty.ARGUMENTS | Duty.STATE
        if not is_expression(statement, "call"):
            return Duty.NONE
        others = [self._variables.type(each) for each in statement.list_vars()]
        is_hidden = any(kind.name in k.name and kind not in generators_in(k) for k in others)
        return Duty.NONE if is_hidden else Duty.ARGUMENTS  # a list, say, could keep a copy

    def _only_advances(self, statement: Any) -> bool:
        if is_expression(statement, "call"):
            module, name = self._variables.callee(statement.value)
            return module == "builtins" and name in _ADVANCING
        is_step = is_expression(statement, "getiter", "iternext", "exhaust_iter")
        return is_step or copied_by(statement) is not None

    def _maker(self, statement: Any) -> Any:
        """The compile result of the generator function that a statement calls."""
        is_call = is_expression(statement, "call")
        callee = self._variables.type(statement.value.func) if is_call else None
        if type(callee) is not types.Dispatcher:
            return None
        signature = self._variables.calltypes[statement.value]
        is_own = getattr(signature.return_type, "gen_func", None) is callee.dispatcher.py_func
        return callee.dispatcher.overloads.get(signature.args) if is_own else None

    # Code.

    def end(self, builder: Any, dying: list[Typed], living: list[Typed], own: Any) -> None:
        """End the generators in some values, unless others have them too. `own` is this one."""
        for at, value in enumerate(dying):
            rest = [g for each in (*living, *dying[at + 1 :]) for g in _pointers(builder, each)]
            copied = {kind for each in rest for kind in generators_in(each.type)[1:]}
            for generator in _pointers(builder, value):
                if self._duties.get(generator.type) and generator.type not in copied:
                    with builder.if_then(_is_last(builder, generator, rest)):
                        self._end_state(builder, generator, own)
                        self._end_arguments(builder, generator, copied | {g.type for g in rest})

    def _end_state(self, builder: Any, generator: Typed, own: Any) -> None:
        """A copy that was under way when it was given may still be advanced by its giver."""
        if Duty.STATE not in self._duties[generator.type]:
            return
        is_own = cgutils.true_bit
        if (position := self._given.get(generator.type)) is not None:
            earlier = self._lowerer.fndesc.argtypes[:position]
            position = sum(not isinstance(each, types.Omitted) for each in earlier)
            is_own = stopped_at(builder, cgutils.gep_inbounds(builder, own, 0, 1, position), [0])
        with builder.if_then(is_own):
            abandon(self._context, builder, generator)

    def _end_arguments(self, builder: Any, generator: Typed, needed: set[Any]) -> None:
        if Duty.ARGUMENTS not in self._duties.get(generator.type, Duty.NONE):
            return
        arguments = cgutils.gep_inbounds(builder, generator.value, 0, 1)
        packer = self._context.get_data_packer(generator.type.arg_types)
        for kind, value in packer.load(builder, arguments):
            self._context.nrt.decref(builder, kind, value)
            for inner in _pointers(builder, Typed(value, kind)):
                if inner.type not in needed:
                    self._end_arguments(builder, inner, needed)
        builder.store(arguments.type.pointee(None), arguments)

    @contextmanager
    def taking_yields(self) -> Iterator[None]:
        """Numba takes a count on what a generator yields, even if that has handed one over."""
        builder, cells = self._lowerer.builder, list[Typed]()

        def advancing(original: Any, context: Any, kind: Any) -> Any:
            advance = original(context, kind)
            blocks = getattr(getattr(self._makers.get(kind), "type_annotation", 0), "blocks", {})
            yields = handing_over(blocks) if has_references(context, kind.yield_type) else []

            def advance_and_note(context: Any, given: Any, signature: Any, arguments: Any) -> Any:
                status, value = advance(context, given, signature, arguments)
                if given is builder:
                    is_handed = builder.and_(status.is_ok, stopped_at(builder, *arguments, yields))
                    noted = builder.select(is_handed, value, value.type(None))
                    cells.append(Typed(cgutils.alloca_once_value(builder, noted), kind.yield_type))
                return status, value

            return advance_and_note if yields else advance

        with patches.ADVANCE_GENERATOR.during(advancing) if self._makers else nullcontext():
            yield
        for cell, kind in cells:
            self._context.nrt.decref(builder, kind, builder.load(cell))
            builder.store(cell.type.pointee(None), cell)


def _pointers(builder: Any, value: Typed) -> list[Typed]:
    """The generators that a value points to."""
    if isinstance(value.type, types.Generator):
        return [value]
    parts = ((at, kind) for at, kind in _parts(value.type).items() if generators_in(kind))
    inner = (Typed(builder.extract_value(value.value, at), kind) for at, kind in parts)
    return [each for part in inner for each in _pointers(builder, part)]


def _is_last(builder: Any, generator: Typed, others: list[Typed]) -> Any:
    rivals = (each.value for each in others if each.type == generator.type)
    is_last = cgutils.is_not_null(builder, generator.value)
    for rival in rivals:
        is_last = builder.and_(is_last, builder.icmp_unsigned("!=", rival, generator.value))
    return is_last
