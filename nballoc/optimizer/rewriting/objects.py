"""Move lists and instances into the frame. LLVM can then turn their fields into plain values."""

from nballoc.optimizer.analysis.addresses import Trail
from nballoc.optimizer.analysis.objects import Home
from nballoc.optimizer.analysis.runtime import INCREF
from nballoc.optimizer.ir.builder import Builder
from nballoc.optimizer.ir.function import Function, Instruction
from nballoc.optimizer.ir.module import Module
from nballoc.optimizer.ir.objects import Objects
from nballoc.optimizer.ir.slots import DATA_OFFSET
from nballoc.optimizer.ir.syntax import NULL, POINTER, WORD, Operand, word
from nballoc.optimizer.markers import NOTE, ROOM
from nballoc.optimizer.reasons import REASONS, Reason
from nballoc.optimizer.rewriting.counts import remove_counts


def move_in(function: Function, homes: list[Home]) -> None:
    for home in homes:
        _Move(function, home).carry_out()
        remove_counts(home.web)
    for exit_ in function.exits:  # it tells `pruning.py` of the drops there, also after inlining
        Builder.before(exit_).release()
    for call in function.calls:
        call.forget_tail()
    function.note_edit()


class _Move:
    def __init__(self, function: Function, home: Home) -> None:
        self._function, self._home, self._web = function, home, home.web
        names = home.web.sites[0].callee, home.destructor.name
        self._objects = Objects(
            Module.of(function),
            *names,
            home.room,
            keeps_large=home.keeps_large,
            may_be_other=not home.is_alone,
        )
        self._entry = Builder.at_entry(function)
        self._places = {
            site: [self._objects.reserve(self._entry) for _ in range(copies)]
            for site, copies in home.copies.items()
        }

    def carry_out(self) -> None:
        web, objects = self._web, self._objects
        self._home.destructor.force_inlining()
        for site in web.sites:
            self._make(site)
        for count in web.counts:
            change = objects.keep if count.callee == INCREF else objects.drop
            for value in (each for each in count.values if each in web.values):
                change(Builder.before(count), Operand(POINTER, value), self._info(value))
        for resize in web.resizes:
            info, size = self._info(resize.values[0]), resize.operands[1]
            resize.become(objects.resize(Builder.before(resize), info, size))
        for lookup in web.lookups:
            info = self._info(lookup.values[1])
            lookup.become(Builder.before(lookup).offset(info, word(DATA_OFFSET)))
        self._leave_fields_to_plan()
        for exit_ in self._function.exits:
            for info in (each for places in self._places.values() for each in places):
                objects.abandon(Builder.before(exit_), info)

    def _leave_fields_to_plan(self) -> None:
        """The function can now own their arrays, and then reuses blocks without asking for room."""
        fields = Trail(self._function, self._web.addresses).ends
        arrays = Trail(self._function, [each.name for each in fields if each.opcode == "load"])
        for call in arrays.ends:
            if call.callee == ROOM and call.operands[3].integer:
                call.become(word(0))

    def _info(self, reference: str) -> Operand:
        """Where it is known, it is named directly, so that it can stay in registers."""
        is_known = self._home.is_alone
        return self._places[self._web.sites[0]][0] if is_known else Operand(POINTER, reference)

    def _make(self, site: Instruction) -> None:
        builder, home, places = Builder.before(site), self._home, self._places[site]
        reason = Reason.SMALL if home.nbytes else Reason.GROWING
        builder.call_like(site, NOTE, word(REASONS.index(reason)), word(home.room))
        if home.is_alone:
            self._objects.clear(builder, info := places[0])
        else:
            info = NULL
            for place in places:
                is_free = builder.equal(builder.load(WORD, place), word(0))
                info = builder.select(is_free, place, info)
        is_token = home.is_alone and not self._is_looked_at()
        reference = builder.cast("inttoptr", word(1), POINTER) if is_token else info
        site.become(self._objects.make(builder, reference, info, site.operands[0]))

    def _is_looked_at(self) -> bool:
        """Whether more is asked of a reference than whether it is null."""
        web = self._web
        is_compared = any(NULL.value not in each.values for each in web.tests)
        return bool(is_compared or web.counting_calls or web.reading_calls)
