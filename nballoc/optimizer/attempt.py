"""Run Numba's lowering pass with the optimizer's lowerer and library in place of its own."""

from collections.abc import Callable, Mapping
from typing import Any

from numba.core import typed_passes

from nballoc.optimizer.analysis.module import Location
from nballoc.optimizer.library import OptimizingLibrary
from nballoc.optimizer.lowering.lowerer import Lowerer


def pass_with(lowerer: type) -> Any:
    return type("Lowering", (typed_passes.NativeLowering,), {"lowering_class": lowerer})()


def lower_optimized(
    run_pass: Callable[..., bool],
    state: Any,
    adapt: Callable[[type], type],
    extents: Mapping[str, tuple[int, int]],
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
    try:
        run_pass(pass_with(adapt(Lowerer)), state)
    except BaseException:
        library.__class__, state.library = kind, given
        raise
    return library
