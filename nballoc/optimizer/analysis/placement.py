"""Choose the storage for each array that a function owns.

A site in a loop makes many arrays, and earlier ones may still be alive. Each of those is named by
a live reference. So one more copy of the storage than there are such references is always enough.
"""

from dataclasses import dataclass

from nballoc.optimizer.analysis.constants import Contents, constant_contents
from nballoc.optimizer.analysis.escape import Allocation, Analysis
from nballoc.optimizer.analysis.flow import Liveness
from nballoc.optimizer.analysis.webs import Web

FRAME_BYTES = 16 << 10  # for all the arrays of one function
RECURSIVE_FRAME_BYTES = 64
LARGEST_FIXED = 4 << 10
LARGEST_FLEXIBLE = 2 << 10  # for an array whose size is known only at run time
ALIGNMENT = 32  # Numba's


@dataclass(eq=False)
class Placement:
    allocation: Allocation
    survivors: list[str]  # the live references that may name an earlier array of this site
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
        self.analysis, loops = analysis, analysis.flow.loops
        self.webs = [web for web in analysis.webs if analysis.may_own(web) and self._pays(web)]
        references = [value for web in self.webs for value in web.values if analysis.origins[value]]
        self.liveness = Liveness(analysis.function, analysis.flow, references)
        self.placements = [
            Placement(each, self._survivors(each), each.call.block in loops)
            for each in analysis.allocations
            if each.web in self.webs
        ]
        self._share_frame(RECURSIVE_FRAME_BYTES if analysis.is_recursive else FRAME_BYTES)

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
        live = self.liveness.before(allocation.call)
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

    @property
    def frame_bytes(self) -> int:
        return sum(each.room * each.copies for each in self.placements)


def _may_leave_heap(allocation: Allocation) -> bool:
    alignment = allocation.alignment
    return not allocation.is_returned and alignment.isdigit() and int(alignment) <= ALIGNMENT
