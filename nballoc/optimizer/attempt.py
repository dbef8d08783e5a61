"""Run Numba's lowering pass with the optimizer's lowerer and library in place of its own."""

from collections.abc import Callable, Mapping
from typing import Any

from numba import types
from numba.core import typed_passes

from nballoc.optimizer.ir.function import Location
from nballoc.optimizer.library import OptimizingLibrary
from nballoc.optimizer.lowering.lowerer import lowerer_for
from nballoc.optimizer.versions.keys import Caller
from nballoc.optimizer.wishes import Wishes


def pass_with(lowerer: type) -> Any:
    return type("Lowering", (typed_passes.NativeLowering,), {"lowering_class": lowerer})()


def is_loop_body(state: Any) -> bool:
    return bool(state.func_id.func.__name__.startswith("__numba_parfor_gufunc"))


def _caller_of(state: Any) -> Caller | None:
    """A gufunc's kernel is told by its flags. A wrong guess adds an entry that nothing calls."""
    flags = state.flags
    if is_loop_body(state):
        return Caller.PARALLEL_LOOP
    if not flags.no_cpython_wrapper:
        return Caller.PYTHON
    is_kernel = flags.error_model == "numpy" and state.return_type == types.none
    return Caller.GUFUNC if is_kernel else None


def lower_optimized(
    run_pass: Callable[..., bool],
    step: Any,
    state: Any,
    adapt: Callable[[type], type],
    extents: Mapping[str, int],
    wishes: Wishes,
    owner: str,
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
    library.wishes, library.caller, library.owner = wishes, _caller_of(state), owner
    library.definition = Location(state.func_ir.loc.filename, state.func_ir.loc.line, 0)
    state.library = library
    try:
        run_pass(pass_with(adapt(lowerer_for(step.lowering_class))), state)
    except BaseException:
        library.__class__, state.library = kind, given
        raise
    return library
