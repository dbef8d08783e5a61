"""The two large steps on LLVM code: simplify it for the analysis, and carry out a plan."""

from collections.abc import Callable

from nballoc.optimizer.analysis.escape import Analysis, analyse
from nballoc.optimizer.analysis.objects import homes_in
from nballoc.optimizer.analysis.placement import Plan
from nballoc.optimizer.ir import native
from nballoc.optimizer.ir.module import Module
from nballoc.optimizer.rewriting.counts import remove_counts
from nballoc.optimizer.rewriting.exponentials import open_exponentials
from nballoc.optimizer.rewriting.inlining import LARGEST_INLINED_FRAME, prepare_inlining
from nballoc.optimizer.rewriting.markers import resolve_markers
from nballoc.optimizer.rewriting.mathematics import keep_library_calls
from nballoc.optimizer.rewriting.objects import move_in
from nballoc.optimizer.rewriting.overlaps import answer_overlaps
from nballoc.optimizer.rewriting.ownership import Ownership
from nballoc.optimizer.rewriting.pruning import settle_counts

TIDYING = "instruction_combine", "simplify_cfg"
_DEEPEST_OBJECTS = 3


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


def settle_objects(
    module: Module, analyses: dict[str, Analysis], roots: list[str], run_passes: Callable[..., None]
) -> tuple[Module, dict[str, Analysis]]:
    """Once an object is in registers, the next round can follow what its fields refer to."""
    for _ in range(_DEEPEST_OBJECTS):
        homes = {each.function: found for each in analyses.values() if (found := homes_in(each))}
        if not homes:
            break
        for function, own in homes.items():
            move_in(function, own)
        code = native.parse(module.text())
        has_fields = any(len(h.destructor.instructions) > 1 for own in homes.values() for h in own)
        run_passes(code, *(() if has_fields else ("always_inliner", "sroa", "simplify_cfg")))
        module = native.model_of(code)
        analyses = analyse(module, roots)
    return module, analyses


def carry_out(plan: Plan) -> None:
    """A large frame stays the function's own, even under `forceinline`: a caller may recurse."""
    function, borrowed = plan.analysis.function, plan.analysis.borrowed
    keep_library_calls(plan)
    open_exponentials(function)
    added = 0
    if plan.webs:
        ownership = Ownership(plan)
        ownership.rewrite()
        added += ownership.frame_bytes
    for web in borrowed:
        remove_counts(web)
        function.note_edit()
    added += resolve_markers(function, plan.analysis.is_recursive)
    settle_counts(plan)
    for call in function.calls if added else ():
        call.forget_tail()
    if (added or function.is_edited) and added + function.frame_bytes > LARGEST_INLINED_FRAME:
        function.forbid_inlining()
