"""Write the counts that remain so that Numba's pruning, which comes later, cannot break them.

That pass removes an increment with its drops if it sees no other drop between them. It does not
look into calls. And it takes a block that Numba has marked as raising to be followed by no drop at
all. Numba's own code is safe from both, because each error leads to a return at once.
"""

from nballoc.optimizer.analysis.placement import Plan
from nballoc.optimizer.analysis.runtime import COUNTING
from nballoc.optimizer.ir import meminfos
from nballoc.optimizer.ir.builder import Builder
from nballoc.optimizer.ir.function import Function
from nballoc.optimizer.ir.module import Module
from nballoc.optimizer.markers import RELEASE, ROOM


def settle_counts(plan: Plan) -> None:
    analysis, function = plan.analysis, plan.analysis.function
    owned = {value for web in plan.webs for value in web.values}
    uncounted = owned.union(*(web.values for web in analysis.borrowed))
    counts = (each for each in function.calls if each.callee in COUNTING)
    is_counting = any(not uncounted.issuperset(each.uses) for each in counts)
    for call in function.calls:
        builder = Builder.before(call)
        if call.callee == RELEASE:
            for reference in (each for each in call.operands if each.value in call.uses):
                if reference.value not in uncounted:
                    meminfos.release(builder, reference)
        elif call.callee == ROOM and call.values[0] not in owned:
            meminfos.barrier(builder)
            call.become(meminfos.room(builder, *call.operands[:3]))
        elif is_counting and analysis.hides_drops(call):
            meminfos.barrier(builder)
    if is_counting and RELEASE in function.globals:
        _remove_marks(function)


def _remove_marks(function: Function) -> None:
    """A callee that has any must not be inlined any more."""
    module = Module.of(function)
    for each in function.instructions:
        each.forget_raising()
    callees = {each.callee for each in function.calls} - {"", *COUNTING}
    marked = {name for name in callees if _may_bring_marks(module, name)}
    for call in function.calls:
        if call.callee in marked:
            call.add_attribute("noinline")


def _may_bring_marks(module: Module, name: str) -> bool:
    reached = module.callees_first([name])
    named = {name, *(each for function in reached for each in function.globals)}
    is_left_out = any(each.startswith("_ZN") for each in named - module.functions.keys())
    return is_left_out or any(each.has_raising_marks for each in reached)
