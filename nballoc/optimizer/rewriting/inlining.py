"""Have LLVM inline the callees that deal in arrays or objects, so that one function sees it all."""

import collections
import itertools
from collections.abc import Iterator

from nballoc.optimizer.analysis import convention, runtime
from nballoc.optimizer.analysis.calls import recursive_among
from nballoc.optimizer.analysis.flow import Flow
from nballoc.optimizer.ir.function import Function
from nballoc.optimizer.ir.module import Module
from nballoc.optimizer.ir.syntax import NULL
from nballoc.optimizer.markers import RELEASE, SOURCE_SUFFIX
from nballoc.optimizer.rewriting.counts import spare_arguments
from nballoc.optimizer.rewriting.mathematics import freeze_casts
from nballoc.optimizer.rewriting.reshapes import isolate_reshapes

LARGEST_INLINED_FRAME = 128  # for a caller that may be recursive
# The instructions that all the copies of one callee may add. One that makes arrays for its caller
# gains the most.
_BUDGET, _BUDGET_IF_IT_ALLOCATES = 1500, 6000
# Each level of optimized callers compiles the copies again. So outside loops, where they gain
# little, a helper's further copies may add only so many.
_COLD_COPIES = 300


def prepare_inlining(module: Module, roots: list[str], is_hot: bool) -> None:
    """Also leave out the functions that only build an exception, which would take much time."""
    calls: collections.Counter[str] = collections.Counter()
    in_loops = list(roots) if is_hot else []

    def callees(function: Function) -> Iterator[str]:
        flow = Flow(function)
        for each in (each for each in function.instructions if each.block in flow.normal):
            for name in each.globals:
                if name in module.functions and not _is_message(module.functions[name]):
                    calls[name] += 1
                    if each.block in flow.loops:
                        in_loops.append(name)
                    yield name

    functions = module.callees_first(roots, callees)
    for function in list(module.functions.values()):
        if function not in functions and _is_message(function, is_cold=True):
            module.declare_only(function)
    for function in functions:
        isolate_reshapes(function)
        freeze_casts(function)
        for call in function.calls:
            if call.callee in runtime.SITES:  # merged, two would lose their lines and sizes
                call.add_attribute("nomerge")
    if any(RELEASE in each.globals for each in functions):
        spare_arguments(module, [each for each in functions if each.name not in roots])
    if recursive_among(functions):
        _keep_frames_apart(functions)
    else:
        hot = {each.name for each in module.callees_first(in_loops)}
        _choose(functions, roots, calls, hot)


def _is_message(function: Function, is_cold: bool = False) -> bool:
    """Whether it is Numba's own, takes no array, and runs only on the way to an exception."""
    if not (convention.is_numbas_own(function.name) and function.is_shared):
        return False
    is_cold = is_cold or "raise_with_shape_context" in function.name
    return is_cold and not convention.takes_array(function)


def _takes_reference(function: Function) -> bool:
    """A string starts with a pointer too, but its length comes next."""
    pairs = itertools.pairwise([*function.arguments, NULL])
    firsts = (a.value for a, b in pairs if a.is_pointer and (b.is_pointer or b.value[-2:] != ".1"))
    return any(map(convention.may_be_reference, firsts))


def _keep_frames_apart(functions: list[Function]) -> None:
    """An optimized callee has the frames of all that it has inlined, which Numba's would not."""
    for function in functions:
        if function.name.endswith(SOURCE_SUFFIX) and function.frame_bytes > LARGEST_INLINED_FRAME:
            function.forbid_inlining()


def _choose(
    functions: list[Function], roots: list[str], calls: collections.Counter[str], hot: set[str]
) -> None:
    sizes: dict[str, int] = {}  # of those that are inlined, with what they inline
    sites = {call for each in functions for call in each.calls if runtime.is_site(call)}
    has_objects = any(each.callee != runtime.ALLOCATE for each in sites)
    takes = _takes_reference if has_objects else convention.takes_array
    allocating: set[str] = set()
    for function in (each for each in functions if each.name not in roots):
        if any(call in sites or call.callee in allocating for call in function.calls):
            allocating.add(function.name)
        size = len(function.instructions) + sum(sizes.get(c.callee, 0) for c in function.calls)
        budget = _BUDGET_IF_IT_ALLOCATES if function.name in allocating else _BUDGET
        is_wanted = function.name in allocating or takes(function)
        is_possible = convention.is_followed_by(function) and "noinline" not in function.attributes
        copies = calls[function.name]
        is_cold = function.name.endswith(SOURCE_SUFFIX) and function.name not in hot
        is_cheap = size * copies <= budget and not (is_cold and size * (copies - 1) > _COLD_COPIES)
        if is_wanted and is_possible and is_cheap:
            function.force_inlining()
            sizes[function.name] = size
