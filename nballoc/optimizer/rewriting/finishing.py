"""The last step before Numba's own passes: carry out the plans, and leave no marker behind."""

from collections.abc import Callable
from typing import Any

from nballoc.optimizer.analysis.placement import Plan
from nballoc.optimizer.analysis.runtime import RECURSION
from nballoc.optimizer.ir import native
from nballoc.optimizer.ir.module import Module
from nballoc.optimizer.linalg.routines import Routine, call_routines, texts_of
from nballoc.optimizer.markers import SOURCE_SUFFIX
from nballoc.optimizer.rewriting.inlining import LARGEST_INLINED_FRAME
from nballoc.optimizer.rewriting.markers import resolve_markers
from nballoc.optimizer.rewriting.steps import carry_out


def finished(
    module: Module, plans: dict[str, Plan], roots: list[str], run_passes: Callable[..., None]
) -> Any:
    routines = set[Routine]()
    for plan in plans.values():
        carry_out(plan)
        called = call_routines(plan.analysis.function, plan.analysis.is_recursive)
        if sum(each.frame_bytes for each in called) > LARGEST_INLINED_FRAME:
            plan.analysis.function.forbid_inlining()
        routines |= called
    code = _with_routines(module, routines)
    for name, plan in plans.items():
        is_own = plan.analysis.function.is_edited or name.endswith(SOURCE_SUFFIX)
        if is_own and name not in roots and RECURSION + name not in module:
            _make_private(code.get_function(name))
    run_passes(code, "always_inliner", "sccp", "simplify_cfg")
    return code


def finished_plainly(module: Module) -> Any:
    """For code that has not been analysed."""
    routines = set[Routine]()
    for function in module.functions.values():
        resolve_markers(function, is_recursive=True)
        routines |= call_routines(function, is_recursive=True)
    return _with_routines(module, routines)


def _with_routines(module: Module, routines: set[Routine]) -> Any:
    code = native.parse(module.text_without_locations())
    for text in texts_of(routines):
        code.link_in(native.parse(text))
    return code


def _make_private(function: Any) -> None:
    """LLVM may now change its arguments, or suit it to the values that this module passes.

    So it needs a name of its own. The JIT's loader keeps even internal symbols in one table, and
    would bind a later module's weak definition of that name to this function.
    """
    function.name += ".private"
    function.linkage = "internal"
