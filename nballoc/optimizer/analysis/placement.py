"""Choose the storage for each array that a function owns.

A site in a loop makes many arrays, and earlier ones may still be in use. `usage.py` has a reference
for each of those. So one more copy of the storage than there are such references is always enough.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from nballoc.optimizer.analysis.constants import Contents, constant_contents
from nballoc.optimizer.analysis.escape import Allocation, Analysis
from nballoc.optimizer.analysis.runtime import COUNTING, DECREF
from nballoc.optimizer.analysis.usage import Usage
from nballoc.optimizer.analysis.webs import Web
from nballoc.optimizer.ir.function import Block, Instruction

FRAME_BYTES = 16 << 10  # for all the arrays and objects of one function
RECURSIVE_FRAME_BYTES = 64
LARGEST_FIXED = 4 << 10
LARGEST_FLEXIBLE = 2 << 10  # for an array whose size is known only at run time
ALIGNMENT = 32  # Numba's


@dataclass(eq=False)
class Placement:
    allocation: Allocation
    survivors: list[str]  # the references that may name this site's earlier arrays in use
    is_in_loop: bool
    contents: Contents | None = None
    room: int = 0  # the bytes of each copy in the frame
    needs_heap: bool = True

    @property
    def copies(self) -> int:
        return len(self.survivors) + 1


class Plan:
    """The webs that a function stops counting, and the places of their arrays."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis
        self.unnamed: set[Web] = set()  # those that it could own, but `Usage` has lost track of
        webs = [web for web in analysis.webs if analysis.may_own(web) and self._pays(web)]
        self._place(webs)
        while self.usage.lost:
            self.unnamed |= self.usage.lost
            self._place([web for web in webs if web not in self.unnamed])

    def _place(self, webs: list[Web]) -> None:
        analysis, loops = self.analysis, self.analysis.flow.loops
        self.webs, self.usage = webs, Usage(analysis, webs)
        self.placements = [
            Placement(each, self._survivors(each), each.call.block in loops)
            for each in analysis.allocations
            if each.web in webs
        ]
        budget = FRAME_BYTES - analysis.function.reserved_bytes
        self._share_frame(RECURSIVE_FRAME_BYTES if analysis.is_recursive else budget)
        self._on_heap = {each.allocation.call: None for each in self.placements if each.needs_heap}
        self.safepoints = dict.fromkeys(self._find_safepoints())
        self.blocks_in_use = {at: self._blocks_at(at) for at in (*self._on_heap, *self.safepoints)}
        """Wherever a heap block may be freed or reused: the references that name those to keep."""

    def _pays(self, web: Web) -> bool:
        """Owning an array that is made once and returned helps only if a later one can fail."""
        allocations = self.analysis.allocations
        if not web.sites:
            return bool(web.counts)
        if any(each.block in self.analysis.flow.loops for each in (*web.sites, *web.counts)):
            return True
        own = [each for each in allocations if each.web is web]
        return any(
            not each.is_returned and (each in own or each.nbytes is None) for each in allocations
        )

    def _survivors(self, allocation: Allocation) -> list[str]:
        live = self.usage.before(allocation.call)
        return [value for value in live if allocation.call in self.analysis.origins[value]]

    def _share_frame(self, budget: int) -> None:
        """Constant sizes come first, the smallest before the larger. The others share the rest."""
        local = [each for each in self.placements if _may_leave_heap(each.allocation)]
        for place in sorted(local, key=lambda each: each.allocation.nbytes or 0):
            nbytes = place.allocation.nbytes
            if not place.survivors:
                place.contents = constant_contents(self.analysis.function, place.allocation)
            if place.contents:
                place.needs_heap = False
            elif nbytes is not None and 0 <= nbytes <= LARGEST_FIXED:
                room = max(-(-nbytes // ALIGNMENT), 1) * ALIGNMENT
                if room * place.copies <= budget:
                    place.room, place.needs_heap = room, False
                    budget -= room * place.copies
        flexible = [each for each in local if each.allocation.nbytes is None]
        share = budget // max(sum(each.copies for each in flexible), 1)
        for place in flexible:
            place.room = min(share, LARGEST_FLEXIBLE) // ALIGNMENT * ALIGNMENT

    def _may_be_on_heap(self, value: str) -> bool:
        return any(site in self._on_heap for site in self.analysis.origins.get(value, ()))

    def _blocks_at(self, point: Instruction) -> list[str]:
        return list(filter(self._may_be_on_heap, self.usage.before(point)))

    def _find_safepoints(self) -> Iterator[Instruction]:
        """Large dead blocks go before another allocation, and once no loop can reuse them."""
        flow, owned = self.analysis.flow, {each.allocation.call for each in self.placements}
        drops = (each for web in self.webs for each in web.counts if each.callee == DECREF)
        ends = [*self._on_heap, *(each for each in drops if self._may_be_on_heap(each.values[0]))]
        loops = {flow.loops[each.block] for each in ends if each.block in flow.loops}
        for block in flow.reachable_from(site.block for site in self._on_heap):
            if block not in flow.normal or block.instructions[-1].opcode == "ret":
                continue
            before = {flow.loops.get(each) for each in flow.predecessors[block]}
            if loops & (before - {flow.loops.get(block)}):
                yield block.start
            if block not in flow.loops:
                yield from self._after_last_drops(block)
            calls = (each for each in block.instructions if each.opcode == "call")
            yield from (c for c in calls if c not in owned and self.analysis.may_allocate(c))

    def _after_last_drops(self, block: Block) -> Iterator[Instruction]:
        """One point serves a whole run of counts."""
        dropped: list[str] = []
        for each in block.instructions:
            if each.callee in COUNTING:
                dropped += filter(self._may_be_on_heap, each.values)
            elif dropped:
                if not set(dropped) <= set(self.usage.before(each)):
                    yield each
                dropped = []


def _may_leave_heap(allocation: Allocation) -> bool:
    alignment = allocation.alignment.integer
    return not allocation.is_returned and alignment is not None and alignment <= ALIGNMENT
