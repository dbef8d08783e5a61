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

from nballoc.optimizer.analysis import runtime
from nballoc.optimizer.analysis.addresses import Trail
from nballoc.optimizer.analysis.flow import Flow
from nballoc.optimizer.analysis.module import Function, Instruction, Module, integer_in
from nballoc.optimizer.analysis.webs import Web, find_webs, may_be_balanced, origins


@dataclass(eq=False)
class Allocation:
    """One call that makes an array."""

    call: Instruction
    web: Web
    trail: Trail
    is_returned: bool
    escape: Instruction | None  # a use of this very array that breaks an invariant
    is_address_leak: bool

    @property
    def nbytes(self) -> int | None:
        return integer_in(self.call.operands[0])

    @property
    def is_list(self) -> bool:
        return self.call.callee == runtime.ALLOCATE_LIST

    @property
    def alignment(self) -> str:
        return "16" if self.is_list else self.call.values[1]


class Analysis:
    def __init__(self, function: Function, others: dict[str, "Analysis"]) -> None:
        self.function, self.flow = function, Flow(function)
        self._callees: dict[str | None, Analysis] = {
            c.callee: others[c.callee] for c in function.calls if c.callee in others
        }
        self.webs = find_webs(function, self.flow, self._callee_only_counts)
        self.origins = {
            v: sites for web in self.webs for v, sites in origins(web, function).items()
        }
        self.allocations = [self._follow(web, site) for web in self.webs for site in web.sites]
        self._kept: dict[int, bool] = {}

    def _follow(self, web: Web, site: Instruction) -> Allocation:
        def concerns(user: Instruction) -> bool:
            return any(site in self.origins.get(value, ()) for value in user.uses)

        trail = Trail(self.function, [load.name or "" for load, s in web.data.items() if s is site])
        is_returned = any(map(concerns, web.returns))
        leaks = trail.leaks(self._callee_keeps_address)
        leaks = [each for each in leaks if not (is_returned and each in self.flow.result_stores)]
        resizable = web.returns if site.callee == runtime.ALLOCATE_LIST else []  # by the caller
        escapes = list(filter(concerns, [*web.escapes, *web.gifts, *resizable]))
        escape = next(iter(escapes or leaks), None)
        return Allocation(site, web, trail, is_returned, escape, is_address_leak=not escapes)

    def may_own(self, web: Web) -> bool:
        """Whether the web's counts can go: its arguments are borrowed, and its sites owned."""
        if web.is_foreign or web.escapes or not self.flow.has_numba_convention:
            return False
        if not web.sites:  # a callee may keep an argument, for it counts that reference itself
            return may_be_balanced(web, self.function, self.flow)
        return not web.gifts and not any(a.escape for a in self.allocations if a.web is web)

    # The summary.

    def only_counts(self, position: int) -> bool:
        name = self.function.parameters[position]
        webs = [web for web in self.webs if name in web.values]
        return webs[0].is_only_counted if webs else not self.function.users[name]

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
        own = {count for web in self.webs if self.may_own(web) for count in web.counts}
        return any(self._may_drop(call) for call in self.function.calls if call not in own)

    @cached_property
    def is_recursive(self) -> bool:
        """Whether it may be on a cycle of calls."""
        defined = self.function.module.functions
        return any(runtime.RECURSION in each.rest for each in self.function.instructions) or any(
            callee.is_recursive
            if (callee := self._callees.get(call.callee))
            else call.callee in defined
            for call in self.function.calls
        )

    # What a call may do.

    def may_allocate(self, call: Instruction) -> bool:
        if call.callee in runtime.COUNTING:
            return False
        callee = self._callees.get(call.callee)
        return callee.allocates if callee else not runtime.is_inert(call.callee or "")

    def _may_drop(self, call: Instruction) -> bool:
        name, callee = call.callee or "", self._callees.get(call.callee)
        if callee and name not in runtime.COUNTING:
            return callee.drops_foreign
        return not (runtime.is_inert(name) or runtime.allocates(name))

    def _callee_only_counts(self, name: str | None, position: int) -> bool | None:
        callee = self._callees.get(name)
        return callee.only_counts(position) if callee and callee.flow.has_numba_convention else None

    def _callee_keeps_address(self, name: str | None, position: int) -> bool:
        callee = self._callees.get(name)
        return (
            not callee
            or position >= len(callee.function.parameters)
            or callee.keeps_address(position)
        )


def _named_by(function: Function) -> list[str]:
    return [name for each in function.instructions if "@" in each.rest for name in each.globals]


def analyse(module: Module, roots: list[str]) -> dict[str, Analysis]:
    """Every function that the roots can reach, callees first."""
    analyses: dict[str, Analysis] = {}
    for function in module.callees_first(roots, _named_by):
        analyses[function.name] = Analysis(function, analyses)
    return analyses
