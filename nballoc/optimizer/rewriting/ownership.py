"""Carry out a plan: give arrays their storage, and remove the counting of references.

An owned array's reference becomes a token. For a heap block that is the MemInfo, and for a copy
in the frame it is a small number, which no callee ever sees.
"""

import itertools
from functools import cached_property

from nballoc.optimizer.analysis.placement import ALIGNMENT, Placement, Plan
from nballoc.optimizer.ir import meminfos
from nballoc.optimizer.ir.builder import Builder
from nballoc.optimizer.ir.function import Instruction
from nballoc.optimizer.ir.slots import LARGE, Table
from nballoc.optimizer.ir.syntax import NULL, POINTER, Operand, flag, word
from nballoc.optimizer.rewriting.counts import stop_counting

# LLVM may do anything with a program that branches on bytes of the frame that were never written.
# It can tell that only at constant offsets, so the first bytes are zeroed on entry.
_ZEROED_FIXED, _ZEROED_FLEXIBLE = 256, 64
# How much smaller than its block a request may be, as a shift: any, an eighth, or none.
_ANY_SLACK, _SOME_SLACK, _NO_SLACK = 0, 3, 63
_KEPT_IN_RECURSION = 256  # the largest dead block, since every level keeps its own


class Ownership:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._analysis, self._function = plan, plan.analysis, plan.analysis.function
        self._entry = Builder.at_entry(self._function)
        self._first_tokens = {each: (at + 1) << 16 for at, each in enumerate(plan.placements)}
        self._frames = {each: self._reserve(each) for each in plan.placements if each.room}
        on_heap = [each for each in plan.placements if each.needs_heap]
        *firsts, slots = itertools.accumulate([each.copies for each in on_heap], initial=0)
        self._first_slots = dict(zip(on_heap, firsts, strict=True))
        named = dict.fromkeys(itertools.chain.from_iterable(plan.blocks_in_use.values()))
        self._cells = {value: cell for cell, value in enumerate(named)}
        self._table = Table(self._function, slots, len(self._cells)) if slots else None

    @property
    def frame_bytes(self) -> int:
        """What it adds to the function's frame."""
        arrays = sum(each.room * each.copies for each in self._frames)
        return arrays + (self._table.nbytes if self._table else 0)

    def rewrite(self) -> None:
        if self._table:
            self._manage_slots(self._table)
        for placement in self._plan.placements:
            self._place(placement)
        for web in self._plan.webs:
            stop_counting(web, self._analysis, meminfos.release)

    # Storage.

    def _reserve(self, placement: Placement) -> Operand:
        nbytes = placement.room * placement.copies
        frame = self._entry.reserve(nbytes, ALIGNMENT)
        zeroed = _ZEROED_FLEXIBLE if placement.needs_heap else _ZEROED_FIXED
        self._entry.fill(frame, 0, min(nbytes, zeroed))
        return frame

    def _place(self, placement: Placement) -> None:
        call, builder = placement.allocation.call, Builder.before(placement.allocation.call)
        copy = self._free_copy(builder, placement)
        token, data = self._token(builder, placement, copy), NULL
        if placement.contents:
            data = builder.module.add_constant(placement.contents.fields, ALIGNMENT)
            for write in placement.contents.writes:
                write.remove()
        elif placement.room:
            offset = builder.binary("mul nuw", copy, word(placement.room))
            data = builder.offset(self._frames[placement], offset)
        if self._table and placement.needs_heap:
            is_returned = placement.allocation.is_returned
            token, data = self._table.obtain(
                builder,
                self._live_cells(call),
                builder.binary("add", word(self._first_slots[placement]), copy),
                (call.operands[0], placement.allocation.alignment),
                (token, data, placement.room),
                repeats=placement.is_in_loop,
                rounds=placement.is_in_loop and not is_returned,
                slack=_NO_SLACK if is_returned else self._slack(call),
            )
        call.become(token)
        for load in (each for each, site in placement.allocation.web.data.items() if site is call):
            load.become(data, load.operands[0].type)

    def _token(self, builder: Builder, placement: Placement, copy: Operand) -> Operand:
        number = builder.binary("add", word(self._first_tokens[placement]), copy)
        return builder.cast("inttoptr", number, POINTER)

    def _free_copy(self, builder: Builder, placement: Placement) -> Operand:
        """The number of a copy that no survivor names. If all others are named, the last is not."""
        survivors = [builder.freeze(Operand(POINTER, each)) for each in placement.survivors]
        choice = word(len(survivors))
        for copy in reversed(range(len(survivors))):
            tokens = [self._token(builder, placement, word(copy))]
            if self._table and placement.needs_heap:
                block = self._table.block_in(builder, self._first_slots[placement] + copy)
                tokens.append(builder.select(builder.equal(block, NULL), tokens[0], block))
            is_taken = flag(False)
            for survivor, token in itertools.product(survivors, tokens):
                is_taken = builder.binary("or", is_taken, builder.equal(survivor, token))
            choice = builder.select(is_taken, choice, word(copy))
        return choice

    # Heap blocks.

    def _slack(self, site: Instruction) -> int:
        """A roomy block raises the peak only if more is allocated while it is in use."""
        return _SOME_SLACK if site in self._in_use_beside_others else _ANY_SLACK

    @cached_property
    def _in_use_beside_others(self) -> set[Instruction]:
        analysis = self._analysis
        calls = (each for each in self._function.calls if each.block in analysis.flow.normal)
        others = filter(analysis.may_allocate, calls)
        live = {value for call in others for value in self._plan.usage.before(call)}
        return {site for value in live for site in analysis.origins[value]}

    def _live_cells(self, point: Instruction) -> list[int]:
        return [self._cells[value] for value in self._plan.blocks_in_use[point]]

    def _manage_slots(self, table: Table) -> None:
        for value, cell in self._cells.items():
            definition = self._function.definitions[value]
            assert definition
            table.set_cell(Builder.after(definition), cell, Operand(POINTER, value))
        floor = (_KEPT_IN_RECURSION if self._analysis.is_recursive else LARGE) + 1
        for point in self._plan.safepoints:
            table.tidy(Builder.before(point), self._live_cells(point), floor)
        for exit_ in self._function.exits:  # also after an exception
            table.tidy(Builder.before(exit_), [], 0)
