"""Where `fastmath` allows another formula, let a loop over `exp` be vectorized."""

from numba.core import config

from nballoc.optimizer.analysis.flow import closure
from nballoc.optimizer.ir.builder import Builder
from nballoc.optimizer.ir.exponential import exponential
from nballoc.optimizer.ir.function import Function, Instruction

_NAMES = "llvm.exp.f32", "llvm.exp.f64"


def open_exponentials(function: Function) -> None:
    """With Intel's SVML, Numba has vector forms of its own."""
    for call in () if config.USING_SVML else function.calls:
        if call.callee in _NAMES and call.may_approximate and _may_share_lanes(call):
            call.become(exponential(Builder.before(call), call.operands[0]))


def _may_share_lanes(call: Instruction) -> bool:
    """The C library is quicker for one item at a time, as where each needs the one before it."""
    block, users = call.block, call.block.function.users
    calls = (each.callee for each in block.instructions if each.opcode == "call")
    if block not in block.successors or not all(each.startswith("llvm.") for each in calls):
        return False
    later = closure([call], lambda made: [u for u in users.get(made.name, ()) if u.block is block])
    return all(each.name not in call.uses for each in later)
