"""Carry out a plan: give arrays their storage, and remove the counting of references.

An owned array's reference becomes a token. For a heap block that is the MemInfo, and for a copy
in the frame it is a small number, which no callee ever sees.
"""

import itertools
from collections.abc import Iterator

from nballoc.optimizer.analysis.module import Instruction
from nballoc.optimizer.analysis.placement import ALIGNMENT, Placement, Plan
from nballoc.optimizer.analysis.runtime import DECREF, INCREF
from nballoc.optimizer.analysis.webs import Web
from nballoc.optimizer.rewriting.heap_slots import (
    LARGE,
    SLOT,
    SLOT_BYTES,
    obtain_function,
    tidy_function,
)

# LLVM may do anything with a program that branches on bytes of the frame that were never written.
# It can tell that only at constant offsets, so the first bytes are zeroed on entry.
_ZEROED_FIXED, _ZEROED_FLEXIBLE = 256, 64
# How much smaller than its block a request may be, as a shift: any, an eighth, or none.
_ANY_SLACK, _SOME_SLACK, _NO_SLACK = 0, 3, 63


class Ownership:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._analysis = plan, plan.analysis
        self._function, self._flow = plan.analysis.function, plan.analysis.flow
        self._names, self._tokens = itertools.count(), itertools.count(1)
        self._prologue: list[str] = []
        on_heap = [each for each in plan.placements if each.needs_heap]
        self._heap_sites = {each.allocation.call for each in on_heap}
        *firsts, self._slot_count = itertools.accumulate(
            [each.copies for each in on_heap], initial=0
        )
        self._first_slots = dict(zip(on_heap, firsts, strict=True))
        self._table = f"i64* %own.most, {SLOT}* %own.slots, i64 {self._slot_count}"
        self._safepoints = list(self._find_safepoints())

    def rewrite(self) -> None:
        for placement in self._plan.placements:
            self._place(placement)
        for web in self._plan.webs:
            self._stop_counting(web)
        if self._slot_count:
            self._manage_slots()
        self._function.entry.start.insert_before(*self._prologue)

    def _emit(self, lines: list[str], text: str) -> str:
        name = f"%own.{next(self._names)}"
        lines.append(f"  {name} = {text}")
        return name

    def _exits(self) -> list[Instruction]:
        return [each for each in self._function.instructions if each.opcode == "ret"]

    # References.

    def _stop_counting(self, web: Web) -> None:
        for count in web.counts:
            count.replace()
        for store in web.returns:  # the caller gets a reference of its own
            store.insert_before(f"  call void @{INCREF}(i8* {store.values[0]})")
        for call in web.loans if web.sites else ():
            for operand, value in zip(call.operands, call.values, strict=True):
                if value in web.values:
                    call.lines = [_without_reference(line, operand) for line in call.lines]
        # The caller's reference may be one that this function drops, in a list or a field.
        for argument in web.arguments if self._analysis.drops_foreign else ():
            self._prologue.append(f"  call void @{INCREF}(i8* {argument})")
            for exit_ in self._exits():
                exit_.insert_before(f"  call void @{DECREF}(i8* {argument})")

    # Storage.

    def _place(self, placement: Placement) -> None:
        allocation, lines = placement.allocation, list[str]()
        call, first_token = allocation.call, next(self._tokens) << 16
        copy = self._free_copy(placement, first_token, lines)
        token = self._emit(
            lines, f"inttoptr i64 {self._emit(lines, f'add i64 {first_token}, {copy}')} to i8*"
        )
        data = (
            self._constant(placement) if placement.contents else self._frame(placement, copy, lines)
        )
        if placement.needs_heap:
            both = self._obtain(placement, copy, token, data, lines)
            token, data = (
                self._emit(lines, f"extractvalue {{ i8*, i8* }} {both}, {at}") for at in (0, 1)
            )
        call.replace(*lines, f"  {call.name} = bitcast i8* {token} to i8*")
        for load in (each for each, site in allocation.web.data.items() if site is call):
            kind = load.operands[0]
            load.replace(
                f"  {load.name} = {'ptrtoint' if kind == 'i64' else 'bitcast'} i8* {data} to {kind}"
            )

    def _free_copy(self, placement: Placement, first_token: int, lines: list[str]) -> str:
        """The number of a copy that no survivor names. If all others are named, the last is not."""
        survivors = [self._emit(lines, f"freeze i8* {each}") for each in placement.survivors]
        choice = str(len(survivors))
        for copy in reversed(range(len(survivors))):
            tokens = [f"inttoptr (i64 {first_token + copy} to i8*)"]
            if placement.needs_heap:
                slot = self._first_slots[placement] + copy
                field = self._emit(
                    lines, f"getelementptr {SLOT}, {SLOT}* %own.slots, i64 {slot}, i32 0"
                )
                block = self._emit(lines, f"load i8*, i8** {field}")
                is_empty = self._emit(lines, f"icmp eq i8* {block}, null")
                tokens.append(
                    self._emit(lines, f"select i1 {is_empty}, i8* {tokens[0]}, i8* {block}")
                )
            is_taken = "false"
            for survivor, token in itertools.product(survivors, tokens):
                is_same = self._emit(lines, f"icmp eq i8* {survivor}, {token}")
                is_taken = self._emit(lines, f"or i1 {is_taken}, {is_same}")
            choice = self._emit(lines, f"select i1 {is_taken}, i64 {choice}, i64 {copy}")
        return choice

    def _constant(self, placement: Placement) -> str:
        assert placement.contents
        module, initializer = self._function.module, placement.contents.initializer
        name, kind = (
            f"nballoc.constant.{len(module.additions)}",
            initializer[: initializer.index("}>") + 2],
        )
        while f"@{name} " in module.rest:
            name += "_"
        module.additions[name] = f"@{name} = internal constant {initializer}, align {ALIGNMENT}"
        for write in placement.contents.writes:
            write.replace()
        return f"bitcast ({kind}* @{name} to i8*)"

    def _frame(self, placement: Placement, copy: str, lines: list[str]) -> str:
        if not placement.room:
            return "null"
        nbytes = placement.room * placement.copies
        zeroed = min(nbytes, _ZEROED_FLEXIBLE if placement.needs_heap else _ZEROED_FIXED)
        kind = f"[{nbytes} x i8]"
        buffer = self._emit(self._prologue, f"alloca {kind}, align {ALIGNMENT}")
        self._zero(self._emit(self._prologue, f"bitcast {kind}* {buffer} to i8*"), zeroed)
        offset = self._emit(lines, f"mul nuw i64 {copy}, {placement.room}")
        return self._emit(
            lines, f"getelementptr inbounds {kind}, {kind}* {buffer}, i64 0, i64 {offset}"
        )

    def _zero(self, address: str, nbytes: int) -> None:
        module = self._function.module
        name = "llvm.memset.p0i8.i64" if "i8*" in module.rest else "llvm.memset.p0.i64"
        module.add(name, f"declare void @{name}(i8*, i8, i64, i1)")
        self._prologue.append(f"  call void @{name}(i8* {address}, i8 0, i64 {nbytes}, i1 false)")

    # Heap blocks.

    def _obtain(
        self, placement: Placement, copy: str, token: str, frame: str, lines: list[str]
    ) -> str:
        call, is_returned = placement.allocation.call, placement.allocation.is_returned
        live = self._live_blocks(call)
        arguments = [
            self._table,
            f"i64 {self._emit(lines, f'add i64 {self._first_slots[placement]}, {copy}')}",
            f"i64 {call.values[0]}, i32 {placement.allocation.alignment}",
            f"i8* {token}, i8* {frame}, i64 {placement.room + 1 if placement.room else 0}",
            f"i1 {str(placement.is_in_loop and not is_returned).lower()}",
            f"i64 {_NO_SLACK if is_returned else self._slack(call)}",
            *live,
        ]
        obtain = obtain_function(self._function.module, len(live))
        return self._emit(lines, f"call {{ i8*, i8* }} {obtain}({', '.join(arguments)})")

    def _slack(self, site: Instruction) -> int:
        """A roomy block raises the peak only if more is allocated while it is in use."""
        others = [
            c
            for c in self._function.calls
            if c.block in self._flow.normal and self._analysis.may_allocate(c)
        ]
        live = (value for call in others for value in self._plan.liveness.before(call))
        return (
            _SOME_SLACK
            if any(site in self._analysis.origins[value] for value in live)
            else _ANY_SLACK
        )

    def _live_blocks(self, point: Instruction) -> list[str]:
        origins, live = self._analysis.origins, self._plan.liveness.before(point)
        return [f"i8* {value}" for value in live if not self._heap_sites.isdisjoint(origins[value])]

    def _find_safepoints(self) -> Iterator[Instruction]:
        """Large dead blocks go before another allocation, and once no loop can reuse them."""
        flow, origins = self._flow, self._analysis.origins
        owned = {each.allocation.call for each in self._plan.placements}
        for block in flow.reachable_from(site.block for site in self._heap_sites):
            if block not in flow.normal or block.instructions[-1].opcode == "ret":
                continue
            loop = flow.loops.get(block)
            if any(flow.loops.get(each) not in (None, loop) for each in flow.predecessors[block]):
                yield block.start
            for each, following in itertools.pairwise(block.instructions):
                if each.callee == DECREF:
                    if loop is None and not self._heap_sites.isdisjoint(
                        origins.get(each.values[0], ())
                    ):
                        yield following
                elif (
                    each.opcode == "call"
                    and each not in owned
                    and self._analysis.may_allocate(each)
                ):
                    yield each

    def _manage_slots(self) -> None:
        module, count = self._function.module, self._slot_count
        self._prologue += [
            "  %own.most = alloca i64",
            "  store i64 0, i64* %own.most",
            f"  %own.slots = alloca {SLOT}, i64 {count}",
        ]
        self._zero(
            self._emit(self._prologue, f"bitcast {SLOT}* %own.slots to i8*"), count * SLOT_BYTES
        )
        floor = 0 if self._analysis.is_recursive else LARGE + 1  # or every level would keep some
        for point in dict.fromkeys(self._safepoints):
            live = self._live_blocks(point)
            arguments = ", ".join([self._table, f"i64 {floor}", *live])
            point.insert_before(f"  call void {tidy_function(module, len(live))}({arguments})")
        for exit_ in self._exits():  # also after an exception
            exit_.insert_before(f"  call void {tidy_function(module, 0)}({self._table}, i64 0)")


def _without_reference(line: str, operand: str) -> str:
    for end in ",)":
        line = line.replace(operand + end, "i8* null" + end)
    return line
