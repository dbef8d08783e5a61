"""End a generator with the last variable that has it. Numba's compiled code never does."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils

from nballoc.compiler import patches
from nballoc.optimizer.lowering.emitter import Typed
from nballoc.optimizer.objects.duties import Duties, Duty, generators_in, parts_of
from nballoc.optimizer.objects.errors import has_references
from nballoc.optimizer.objects.generators import abandon, handing_over, stopped_at


class _Held(NamedTuple):
    """A generator in a variable."""

    pointer: Typed
    duties: dict[Any, Duty]  # the variable's, by type

    @property
    def duty(self) -> Duty:
        return self.duties[self.pointer.type]

    @property
    def copied(self) -> list[Duty]:
        """For the generators among its arguments."""
        return [self.duties[kind] for kind in generators_in(self.pointer.type)[1:]]


class Consumer:
    """For one function."""

    def __init__(self, lowerer: Any, duties: Duties) -> None:
        self._lowerer, self._context, self._duties = lowerer, lowerer.context, duties.by_variable
        known = (pair for each in self._duties.values() for pair in each.items())
        self._makers = {kind: duty.maker for kind, duty in known if duty.maker}

    def has_duty(self, name: str) -> bool:
        return any(d.has_arguments or d.has_state for d in self._duties.get(name, {}).values())

    def end(
        self, builder: Any, dying: dict[str, Typed], living: dict[str, Typed], own: Any
    ) -> None:
        """End the generators in some variables, unless others have them too. `own` is this one."""
        ending, others = self._held_in(builder, dying), self._held_in(builder, living)
        for at, held in enumerate(ending):
            rest = [*others, *ending[at + 1 :]]
            copied = {duty for each in rest for duty in each.copied}
            if held.duty not in copied:
                with builder.if_then(_is_last(builder, held, rest)):
                    self._end_state(builder, held, own)
                    self._end_arguments(builder, held, copied | {each.duty for each in rest})

    def _held_in(self, builder: Any, values: dict[str, Typed]) -> list[_Held]:
        pairs = ((name, each) for name, v in values.items() for each in _pointers(builder, v))
        return [_Held(pointer, self._duties[name]) for name, pointer in pairs]

    def _end_state(self, builder: Any, held: _Held, own: Any) -> None:
        """A copy that was under way when it was given may still be advanced by its giver."""
        if not held.duty.has_state:
            return
        is_own = cgutils.true_bit
        if held.duty.position is not None:
            earlier = self._lowerer.fndesc.argtypes[: held.duty.position]
            position = sum(not isinstance(each, types.Omitted) for each in earlier)
            is_own = stopped_at(builder, cgutils.gep_inbounds(builder, own, 0, 1, position), [0])
        with builder.if_then(is_own):
            abandon(self._context, builder, held.pointer)

    def _end_arguments(self, builder: Any, held: _Held, needed: set[Duty]) -> None:
        if not held.duty.has_arguments:
            return
        arguments = cgutils.gep_inbounds(builder, held.pointer.value, 0, 1)
        packer = self._context.get_data_packer(held.pointer.type.arg_types)
        for kind, value in packer.load(builder, arguments):
            self._context.nrt.decref(builder, kind, value)
            for inner in (_Held(p, held.duties) for p in _pointers(builder, Typed(value, kind))):
                if inner.duty not in needed:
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
                    is_handed = builder.and_(
                        status.is_ok, stopped_at(builder, arguments[0], yields)
                    )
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
    parts = ((at, kind) for at, kind in parts_of(value.type).items() if generators_in(kind))
    inner = (Typed(builder.extract_value(value.value, at), kind) for at, kind in parts)
    return [each for part in inner for each in _pointers(builder, part)]


def _is_last(builder: Any, held: _Held, others: list[_Held]) -> Any:
    is_last = cgutils.is_not_null(builder, held.pointer.value)
    for rival in (each.pointer.value for each in others if each.duty is held.duty):
        is_last = builder.and_(is_last, builder.icmp_unsigned("!=", rival, held.pointer.value))
    return is_last
