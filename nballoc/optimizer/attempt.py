"""Run Numba's lowering pass with the optimizer's lowerer and library in place of its own."""

from collections.abc import Callable, Mapping
from typing import Any

from numba.core import typed_passes

from nballoc.optimizer.analysis.module import Location
from nballoc.optimizer.library import OptimizingLibrary
from nballoc.optimizer.lowering.lowerer import Lowerer

under_way: list[OptimizingLibrary | None] = []  # for each lowering, outermost first; None if plain


class _OptimizingPass(typed_passes.NativeLowering):
    lowering_class = Lowerer


def lower_plainly(run_pass: Callable[..., bool], step: Any, state: Any) -> None:
    under_way.append(None)
    try:
        run_pass(step, state)
    finally:
        under_way.pop()


def lower_optimized(
    run_pass: Callable[..., bool], state: Any, extents: Mapping[str, tuple[int, int]]
) -> OptimizingLibrary | None:
    """None for a library that is not the JIT's. After an error, `state` is as it was."""
    given = library = state.library
    if given is None:
        library = state.targetctx.codegen().create_library(state.func_id.func_qualname)
        library.enable_object_caching()
    kind = type(library)
    if kind is not OptimizingLibrary.__base__:
        return None
    library.__class__, library.extents = OptimizingLibrary, extents
    library.definition = Location(state.func_ir.loc.filename, state.func_ir.loc.line, 0)
    state.library = library
    under_way.append(library)
    try:
        run_pass(_OptimizingPass(), state)
    except BaseException:
        library.__class__, state.library = kind, given
        raise
    finally:
        under_way.pop()
    return library
