"""Choose the lists and instances that get a MemInfo in the frame.

These are the ones that stay inside the call, but for which a token would not do: they grow, or hold
references, or their address is looked up through a phi or in a callee. They keep their counts, so
each ends exactly where it would under Numba. A site takes a place whose count is zero.
"""

from dataclasses import dataclass

from nballoc.optimizer.analysis import runtime
from nballoc.optimizer.analysis.addresses import Trail
from nballoc.optimizer.analysis.escape import Analysis
from nballoc.optimizer.analysis.flow import Liveness
from nballoc.optimizer.analysis.placement import FRAME_BYTES
from nballoc.optimizer.analysis.webs import Web
from nballoc.optimizer.ir.function import Function, Instruction
from nballoc.optimizer.ir.meminfos import MEMINFO_BYTES
from nballoc.optimizer.markers import SOURCE_SUFFIX

LIST_BYTES = 1 << 10  # the room of a list whose length is known only at run time
_LEAST_BYTES = 64


@dataclass(eq=False)
class Home:
    """For the objects of one web."""

    web: Web
    destructor: Function
    copies: dict[Instruction, int]  # for each site
    is_alone: bool  # all come from one site, and no earlier one is in use when that runs
    keeps_large: bool  # nothing else is allocated afterwards, so a dead block raises no peak
    nbytes: int | None  # of each object, if that is fixed
    room: int = 0


def homes_in(analysis: Analysis) -> list[Home]:
    """They take at most half of the frame. A recursive function has none to spare."""
    webs = [] if analysis.is_recursive else [w for w in analysis.webs if _is_fit(w, analysis)]
    homes = [_home(web, analysis, webs) for web in webs]
    budget = FRAME_BYTES // 2 - analysis.function.reserved_bytes
    share = budget // max(sum(sum(each.copies.values()) for each in homes), 1) - MEMINFO_BYTES
    for home in homes:
        room = home.nbytes or max(min(share, LIST_BYTES), _LEAST_BYTES)
        if (cost := (room + MEMINFO_BYTES) * sum(home.copies.values())) <= budget:
            home.room, budget = room, budget - cost
    return [each for each in homes if each.room]


def _is_fit(web: Web, analysis: Analysis) -> bool:
    found = map(runtime.destructor_of, web.sites)
    destructors = {each and each.name.removesuffix(SOURCE_SUFFIX) for each in found}
    return (
        len(destructors) == 1
        and None not in destructors
        and web.stays_inside
        and analysis.flow.has_numba_convention
        and not analysis.may_own(web)
        and analysis.keeps_addresses_inside(web)
    )


def _home(web: Web, analysis: Analysis, webs: list[Web]) -> Home:
    function, flow = analysis.function, analysis.flow
    lookups = Trail(function, [*web.addresses, *(each.name for each in web.lookups)])
    liveness = Liveness(flow, [*web.values, *lookups.values])
    live = {site: liveness.before(site) for site in web.sites}
    copies = {
        site: 1 + sum(site in analysis.origins.get(v, ()) for v in values)
        for site, values in live.items()
    }
    local = {each for other in webs for each in (*other.sites, *other.resizes)}
    later = (b for b in flow.reachable_from(s.block for s in web.sites) if b in flow.normal)
    calls = (each for block in later for each in block.instructions if each.opcode == "call")
    sizes = [site.operands[0].integer for site in web.sites]
    destructor = runtime.destructor_of(web.sites[0])
    assert destructor
    return Home(
        web,
        destructor,
        copies,
        is_alone=list(live.values()) == [[]] and not (web.arguments or web.is_foreign),
        keeps_large=not any(analysis.may_allocate(c) for c in calls if c not in local),
        nbytes=None if web.resizes or None in sizes else max(filter(None, sizes), default=None),
    )
