"""Limit what LLVM makes of constants that Numba's code never shows it.

The items of an owned array, and the extents of a special version, become constants only through
this optimizer. `pow(x, 0.5)` and `sqrt(x)` can differ in the last bit. And a constant that does not
fit the integer that it is cast to gives poison, with which LLVM may do anything.
"""

from nballoc.optimizer.analysis import convention
from nballoc.optimizer.analysis.flow import closure
from nballoc.optimizer.analysis.placement import Plan
from nballoc.optimizer.analysis.runtime import is_inexact
from nballoc.optimizer.ir.function import Function, Instruction
from nballoc.optimizer.ir.module import Module

_POWERS = {"llvm.pow.f64": "pow", "llvm.pow.f32": "powf"}


def freeze_casts(function: Function) -> None:
    """A float that is out of range then gives some integer, and harms nothing else."""
    for each in function.instructions:
        if each.opcode in ("fptosi", "fptoui"):
            each.freeze(each.cast_type)


def keep_library_calls(plan: Plan) -> None:
    """But leave a call to LLVM if it can learn an operand from Numba's code too, by unrolling."""
    function = plan.analysis.function
    calls = [each for each in function.calls if is_inexact(each.callee)]
    if not calls:
        return
    ends = (each for place in plan.placements for each in place.allocation.trail.ends)
    sources = [each.name for each in ends if each.name and each.opcode != "icmp"]
    sources += (p for p in function.parameters if convention.is_extent(p) or convention.is_size(p))

    def results(value: str) -> list[str]:
        return [each.name for each in function.users[value] if each.name and each.opcode != "load"]

    revealed = closure(sources, results)
    loads = (each.name for each in function.instructions if each.opcode == "load")
    variable = closure([*function.parameters, *loads], results)
    for call in calls:
        is_counted = any(each not in variable for each in call.uses)
        if not (is_counted or call.may_approximate) and any(v in revealed for v in call.uses):
            _keep(call)


def _keep(call: Instruction) -> None:
    """An intrinsic loses its attributes when it is vectorized, so a power calls the C library."""
    call.add_attribute("nobuiltin")
    if name := _POWERS.get(call.callee):
        kind = call.operands[0].type
        Module.of(call.block.function).add(name, f"declare {kind} @{name}({kind}, {kind})")
        call.set_callee(name)
        call.add_attribute("readnone nounwind willreturn")
