"""Keep LLVM from rewriting a mathematical function for constants that Numba's code never shows it.

`pow(x, 0.5)` and `sqrt(x)` can differ in the last bit. The items of an owned array, and the
extents of a special version, become constants only through this optimizer.
"""

import re

from nballoc.optimizer.analysis.flow import closure
from nballoc.optimizer.analysis.placement import Plan
from nballoc.optimizer.analysis.runtime import is_inexact

_EXTENT = re.compile(r"%arg\..*\.(?:2|5\.\d+)")
_APPROXIMATE = re.compile(r"\b(?:fast|afn)\b")


def keep_library_calls(plan: Plan) -> None:
    function = plan.analysis.function
    calls = [each for each in function.calls if is_inexact(each.callee or "")]
    if not calls:
        return
    ends = (each for place in plan.placements for each in place.allocation.trail.ends)
    sources = [each.name for each in ends if each.name and each.opcode != "icmp"]
    sources += filter(_EXTENT.fullmatch, function.parameters)

    def results(value: str) -> list[str]:
        return [each.name for each in function.users[value] if each.name and each.opcode != "load"]

    revealed = closure(sources, results)
    for call in calls:
        if any(value in revealed for value in call.values) and not _APPROXIMATE.search(call.rest):
            call.add_attribute("nobuiltin")
