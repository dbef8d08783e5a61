"""Have LLVM inline the callees that make or take arrays, so that one function sees it all."""

import collections
import re

from nballoc.optimizer.analysis import runtime
from nballoc.optimizer.analysis.escape import Analysis
from nballoc.optimizer.analysis.module import Function

# The instructions that all the copies of one callee may add. One that makes arrays for its caller
# gains the most.
_BUDGET, _BUDGET_IF_IT_ALLOCATES = 1500, 6000
_ARRAY_PARAMETER = re.compile(r"arg\..*\.5\.0")  # its first extent


def choose_inlining(analyses: dict[str, Analysis], roots: list[str]) -> None:
    # Two allocations that LLVM merges would lose their lines and their constant sizes.
    for analysis in analyses.values():
        for call in analysis.function.calls:
            if call.callee == runtime.ALLOCATE:
                call.replace(re.sub(r"\)(?= #|, !|$)", ") nomerge", call.original, count=1))
    if any(analyses[root].is_recursive for root in roots):  # its frame must stay as small as it is
        return
    calls = collections.Counter(
        call.callee
        for analysis in analyses.values()
        for call in analysis.function.calls
        if call.block in analysis.flow.normal
    )
    sizes: dict[str | None, int] = {}  # of those that are inlined, with what they inline
    for name, analysis in analyses.items():
        function = analysis.function
        size = len(function.instructions) + sum(
            sizes.get(call.callee, 0) for call in function.calls
        )
        budget = _BUDGET_IF_IT_ALLOCATES if analysis.allocates else _BUDGET
        is_wanted = (
            name not in roots
            and calls[name]
            and analysis.flow.successes
            and _deals_in_arrays(function)
        )
        if is_wanted and size * calls[name] <= budget and not function.has_attribute("noinline"):
            function.add_attribute("alwaysinline")
            sizes[name] = size


def _deals_in_arrays(function: Function) -> bool:
    has_result = function.parameters[:1] == ["%retptr"]
    takes_one = any(map(_ARRAY_PARAMETER.search, function.parameters))
    return has_result and (
        takes_one or any(each.callee == runtime.ALLOCATE for each in function.calls)
    )
