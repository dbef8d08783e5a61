"""Decide which arrays a function may own. An array may be owned if two invariants hold.

1. Every copy of its reference is a value of this function, so all that can drop or return the
   array is in sight.
2. No address inside it is put where it could be used after the function has returned.

References are followed by `webs.py`, and addresses by `addresses.py`. Functions are analysed
callees first, and what a function does with each parameter is the summary for its callers. A
function that has no summary, as in a recursion, may keep anything.
"""

from dataclasses import dataclass
from functools import cached_property

from nballoc.optimizer.analysis import convention, runtime
from nballoc.optimizer.analysis.addresses import Trail
from nballoc.optimizer.analysis.balance import is_balanced
from nballoc.optimizer.analysis.borrowing import borrowed_webs
from nballoc.optimizer.analysis.calls import recursive_among
from nballoc.optimizer.analysis.flow import Flow
from nballoc.optimizer.analysis.webs import Use, Web, find_webs, origins
from nballoc.optimizer.ir.function import Function, Instruction
from nballoc.optimizer.ir.module import Module
from nballoc.optimizer.ir.slots import NO_ALIGNMENT
from nballoc.optimizer.ir.syntax import INT, Operand

_ALIGNMENTS = {runtime.ALLOCATE_LIST: Operand(INT, "16"), runtime.ALLOCATE_INSTANCE: NO_ALIGNMENT}


@dataclass(eq=False)
class Allocation:
    """One call that makes an array, a list or an instance."""

    call: Instruction
    web: Web
    trail: Trail
    is_returned: bool
    escape: Instruction | None  # a use of this very array that breaks an invariant
    is_address_leak: bool

    @property
    def nbytes(self) -> int | None:
        return self.call.operands[0].integer

    @property
    def is_object(self) -> bool:
        return self.call.callee != runtime.ALLOCATE

    @property
    def alignment(self) -> Operand:
        return _ALIGNMENTS.get(self.call.callee) or self.call.operands[1]

    @property
    def fields(self) -> list[str]:
        """The places in its MemInfo from which its address is loaded."""
        return [value for value, site in self.web.fields.items() if site is self.call]


class Analysis:
    def __init__(
        self, function: Function, others: dict[str, "Analysis"], is_recursive: bool
    ) -> None:
        self.function, self.flow, self.is_recursive = function, Flow(function), is_recursive
        self._callees = {c.callee: others[c.callee] for c in function.calls if c.callee in others}
        self._kept: dict[int, bool] = {}
        self._borrowed: dict[Web, bool] = {}
        self.webs = find_webs(function, self.flow, self._use_by)
        self.origins = {
            v: sites for web in self.webs for v, sites in origins(web, function).items()
        }
        self.allocations = [self._follow(web, site) for web in self.webs for site in web.sites]

    def _follow(self, web: Web, site: Instruction) -> Allocation:
        def concerns(user: Instruction) -> bool:
            return any(site in self.origins.get(value, ()) for value in user.uses)

        trail = Trail(self.function, [load.name for load, s in web.data.items() if s is site])
        is_returned = any(map(concerns, web.returns))
        leaks = trail.leaks(self._callee_keeps_address)
        leaks = [each for each in leaks if not (is_returned and each in self.flow.result_stores)]
        resizable = web.returns if site.callee == runtime.ALLOCATE_LIST else []  # by the caller
        escapes = list(filter(concerns, [*web.escapes, *web.keeping_calls, *resizable]))
        escape = next(iter(escapes or leaks), None)
        return Allocation(site, web, trail, is_returned, escape, is_address_leak=not escapes)

    def may_own(self, web: Web) -> bool:
        """Whether the web's counts can go: its arguments are borrowed, and its sites owned.

        A callee may keep an argument, for it counts that reference itself.
        """
        if web.is_foreign or web.escapes or not self.flow.has_numba_convention:
            return False
        is_let_out = web.keeping_calls or any(a.escape for a in self.allocations if a.web is web)
        return not (web.sites and (is_let_out or _needs_meminfo(web))) and self._only_borrows(web)

    def keeps_addresses_inside(self, web: Web) -> bool:
        return not Trail(self.function, web.addresses).leaks(self._callee_keeps_address)

    @cached_property
    def borrowed(self) -> list[Web]:
        """The webs that come from memory, and whose counts can go."""
        return borrowed_webs(self.webs, self.flow, self._drops)

    @cached_property
    def _drops(self) -> dict[Instruction, list[str]]:
        """What may free a block, each with the references that it drops; "" stands for any."""
        own = {value for web in self.webs if self.may_own(web) for value in web.values}
        return {
            each: dropped
            for each in self.function.instructions
            if (dropped := [value for value in self._dropped_by(each) if value not in own])
        }

    def _only_borrows(self, web: Web) -> bool:
        """Whether no count on an argument can be meant to outlast the call.

        On a path that raises, Numba's counts are not balanced either. But a reference that is
        kept there serves nobody, unless the array's address is kept with it.
        """
        if web not in self._borrowed:
            addresses = (convention.address_beside(self.function, each) for each in web.arguments)
            trail = Trail(self.function, (each for found in addresses for each in found))
            leaks = set(trail.leaks(self._callee_keeps_address))
            is_kept = not leaks <= {*web.keeping_calls, *self.flow.result_stores}
            self._borrowed[web] = not is_kept and is_balanced(web, self.flow)
        return self._borrowed[web]

    # The summary.

    def use_of(self, position: int) -> Use:
        """Where it only counts, a caller may pass null in place of the reference."""
        name = self.function.parameters[position]
        web = next((web for web in self.webs if name in web.values), None)
        if web is None:
            return Use.KEEPS if self.function.users[name] else Use.COUNTS
        if not (web.is_only_read and self._only_borrows(web)):
            return Use.KEEPS
        if web.is_only_counted:
            return Use.COUNTS
        return Use.READS if self.keeps_addresses_inside(web) else Use.KEEPS

    def keeps_address(self, position: int) -> bool:
        if position not in self._kept:
            trail = Trail(self.function, [self.function.parameters[position]])
            self._kept[position] = bool(trail.leaks(self._callee_keeps_address))
        return self._kept[position]

    @cached_property
    def allocates(self) -> bool:
        return any(
            c.block in self.flow.normal and self.may_allocate(c) for c in self.function.calls
        )

    @cached_property
    def drops_foreign(self) -> bool:
        """Whether it may drop a reference that is neither an argument's nor to its own array."""
        borrowed = {value for web in self.borrowed for value in web.values}
        return not all(map(borrowed.issuperset, self._drops.values()))

    # What a call may do.

    def may_allocate(self, call: Instruction) -> bool:
        if call.callee in runtime.COUNTING:
            return False
        callee = self._callees.get(call.callee)
        return callee.allocates if callee else not runtime.is_inert(call.callee)

    def hides_drops(self, call: Instruction) -> bool:
        callee = self._callees.get(call.callee)
        return bool(callee and not runtime.is_routine(call.callee) and callee.drops_foreign)

    def _dropped_by(self, instruction: Instruction) -> list[str]:
        """An atomic instruction may be a lock, behind which another thread drops references."""
        name, callee = instruction.callee, self._callees.get(instruction.callee)
        if name in runtime.COUNTING:
            return [] if name == runtime.INCREF else instruction.uses
        if instruction.opcode != "call":
            return [""] * instruction.is_atomic
        if callee:
            return [""] * self.hides_drops(instruction)
        return [] if runtime.is_inert(name) or runtime.allocates(name) else [""]

    def _use_by(self, name: str, position: int) -> Use:
        callee = self._callees.get(name)
        is_numbas = callee and callee.flow.has_numba_convention
        return callee.use_of(position) if callee and is_numbas else Use.UNKNOWN

    def _callee_keeps_address(self, name: str, position: int) -> bool:
        callee = self._callees.get(name)
        return (
            not callee
            or position >= len(callee.function.parameters)
            or callee.keeps_address(position)
        )


def _needs_meminfo(web: Web) -> bool:
    """Whether a token would not do for its sites. `objects.py` may find a place for those."""
    destructors = filter(None, map(runtime.destructor_of, web.sites))
    is_read = web.has_other_lookups or web.reading_calls or web.resizes
    return bool(is_read) or any(len(each.instructions) > 1 for each in destructors)


def analyse(module: Module, roots: list[str]) -> dict[str, Analysis]:
    """Every function that the roots can reach, callees first."""
    functions, analyses = module.callees_first(roots), dict[str, Analysis]()
    recursive = recursive_among(functions)
    for function in functions:
        analyses[function.name] = Analysis(function, analyses, function.name in recursive)
    return analyses
