"""The two large steps on LLVM code: simplify it for the analysis, and carry out a plan."""

from collections.abc import Callable

from nballoc.optimizer.analysis.escape import Analysis, analyse
from nballoc.optimizer.analysis.placement import Plan
from nballoc.optimizer.ir import native
from nballoc.optimizer.ir.module import Module
from nballoc.optimizer.rewriting.inlining import LARGEST_INLINED_FRAME, prepare_inlining
from nballoc.optimizer.rewriting.markers import resolve_markers
from nballoc.optimizer.rewriting.mathematics import keep_library_calls
from nballoc.optimizer.rewriting.overlaps import answer_overlaps
from nballoc.optimizer.rewriting.ownership import Ownership

TIDYING = "instruction_combine", "simplify_cfg"


def simplify(
    module: Module, roots: list[str], is_hot: bool, run_passes: Callable[..., None]
) -> tuple[Module, dict[str, Analysis]]:
    """Inline and simplify, and once more if that has answered a test for overlap."""
    prepare_inlining(module, roots, is_hot)
    for passes in ((), TIDYING):
        code = native.parse(module.text())
        run_passes(code, *passes)
        module = native.model_of(code)
        analyses = analyse(module, roots)
        if passes or not sum(map(answer_overlaps, analyses.values())):
            break
    return module, analyses


def carry_out(plan: Plan) -> None:
    """A large frame stays the function's own, even under `forceinline`: a caller may recurse."""
    function = plan.analysis.function
    keep_library_calls(plan)
    added = resolve_markers(function, plan.analysis.is_recursive)
    if plan.webs:
        ownership = Ownership(plan)
        ownership.rewrite()
        added += ownership.frame_bytes
    for call in function.calls if added else ():
        call.forget_tail()
    if (added or plan.webs) and added + function.frame_bytes > LARGEST_INLINED_FRAME:
        function.forbid_inlining()
