"""Ways to read and correct Numba's intermediate code, for types that its passes do not know."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from numba import prange
from numba.core import ir, ir_utils
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.rewrites import Rewrite

from nballoc.compiler import patches

CallTest = Callable[[Any, Any, Any], bool]  # (function, call, typemap or None before typing)


class Typed(NamedTuple):
    code: Any
    types: Any  # by the name of a variable
    is_parallel: bool


def after_typing(visit: Callable[[Typed, Any], None]) -> None:
    """Call `visit(function, block)` for each block of every function, once it is typed."""

    class Visitor(Rewrite):
        def __init__(self, state: Any) -> None:
            flags = getattr(state, "flags", None)  # Numba's own rewrites do without them
            self._is_parallel = bool(flags and flags.auto_parallel.enabled)

        def match(self, function: Any, block: Any, typemap: Any, calltypes: Any) -> bool:
            visit(Typed(function, typemap, self._is_parallel), block)
            return False

    patches.add_rewrite(Visitor)


def value_of(function: Any, variable: Any) -> Any:
    """The global that a variable stands for, or None."""
    return ir_utils.guard(ir_utils.find_outer_value, function, variable)


def assigned_in_prange(function: Any, block: Any) -> set[str] | None:
    """The variables of the outermost `prange` loop around a block. Inner ones run serially."""
    around = [body for body in _prange_bodies(function) if any(each is block for each in body)]
    if not around:
        return None
    parts = max(around, key=len)
    return {each.target.name for part in parts for each in part.find_insts(ir.Assign)}


def _prange_bodies(function: Any) -> Iterator[list[Any]]:
    for loop in compute_cfg_from_blocks(function.blocks).loops().values():
        calls = (call for at in loop.entries for call in function.blocks[at].find_exprs("call"))
        if any(value_of(function, call.func) is prange for call in calls):
            yield [function.blocks[label] for label in loop.body]


def keep_writes_to_results(is_shared: CallTest) -> None:
    """Numba drops a write to an array that is not read again, unless an argument aliases it.

    From now on the result of a call that passes this test counts as such an alias.
    """

    def rule(statement: Any, *analysis: Any) -> None:
        _, typemap, function, _, argument_aliases = analysis
        value = statement.value
        if isinstance(value, ir.Expr) and value.op == "exhaust_iter":  # a tuple is unpacked
            value = ir_utils.guard(ir_utils.get_definition, function, value.value)
        is_call = isinstance(value, ir.Expr) and value.op == "call"
        # The one caller that passes no set does not remove code.
        if is_call and isinstance(argument_aliases, set) and is_shared(function, value, typemap):
            argument_aliases.add(statement.target.name)

    patches.add_alias_rule(rule)
