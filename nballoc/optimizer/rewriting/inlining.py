"""Have LLVM inline the callees that make or take arrays, so that one function sees it all."""

import collections
import re

from nballoc.optimizer.analysis import runtime
from nballoc.optimizer.analysis.flow import Flow
from nballoc.optimizer.analysis.module import Function, Module
from nballoc.optimizer.rewriting.reshapes import isolate_reshapes

# The instructions that all the copies of one callee may add. One that makes arrays for its caller
# gains the most.
_BUDGET, _BUDGET_IF_IT_ALLOCATES = 1500, 6000
_ARRAY_PARAMETER = re.compile(r"arg\..*\.5\.0")  # its first extent


def prepare_inlining(module: Module, roots: list[str]) -> None:
    """Also leave out the functions that only build an exception, which would take much time."""
    calls: collections.Counter[str] = collections.Counter()

    def callees(function: Function) -> list[str]:
        normal = Flow(function).normal
        named = (
            each for each in function.instructions if each.block in normal and "@" in each.rest
        )
        names = [name for each in named for name in each.globals]
        names = [
            name for name in names if name in module.functions and not _is_message(module, name)
        ]
        calls.update(names)
        return names

    functions = list(module.callees_first(roots, callees))
    for function in list(module.functions.values()):
        if function not in functions and _is_message(module, function.name, is_cold=True):
            module.declare_only(function)
    for function in functions:
        isolate_reshapes(function)
        for call in function.calls:
            if call.callee == runtime.ALLOCATE:  # merged, two would lose their lines and sizes
                call.add_attribute("nomerge")
    is_recursive = runtime.RECURSION in module.rest or any(
        call.callee == function.name for function in functions for call in function.calls
    )
    if not is_recursive:  # or else its frame must stay as small as it is
        _choose([each for each in functions if each.name not in roots], calls)


def _is_message(module: Module, name: str, is_cold: bool = False) -> bool:
    """Whether it is Numba's own, takes no array, and runs only on the way to an exception."""
    function = module.functions[name]
    if not name.startswith("_ZN5numba") or "linkonce_odr" not in function.header:
        return False
    return not _takes_array(function) and (is_cold or "raise_with_shape_context" in name)


def _choose(functions: list[Function], calls: collections.Counter[str]) -> None:
    sizes: dict[str | None, int] = {}  # of those that are inlined, with what they inline
    allocating: set[str | None] = {runtime.ALLOCATE}
    for function in functions:
        if any(call.callee in allocating for call in function.calls):
            allocating.add(function.name)
        size = len(function.instructions) + sum(
            sizes.get(call.callee, 0) for call in function.calls
        )
        budget = _BUDGET_IF_IT_ALLOCATES if function.name in allocating else _BUDGET
        is_wanted = function.name in allocating or _takes_array(function)
        is_possible = function.parameters[:1] == ["%retptr"] and not function.has_attribute(
            "noinline"
        )
        if is_wanted and is_possible and size * calls[function.name] <= budget:
            function.add_attribute("alwaysinline")
            sizes[function.name] = size


def _takes_array(function: Function) -> bool:
    return any(map(_ARRAY_PARAMETER.search, function.parameters))
