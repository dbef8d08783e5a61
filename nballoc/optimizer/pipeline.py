"""Where the optimizer joins Numba's compiler, and which functions it takes.

Three of Numba's methods are wrapped when the optimizer is first used. For any other function
they do what they did before.
"""

import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any

from numba.core import caching, dispatcher, typed_passes

from nballoc.compiler.assumptions import Assumption, holds
from nballoc.compiler.caching import source_digest
from nballoc.optimizer.analysis.findings import Finding
from nballoc.optimizer.analysis.module import Location
from nballoc.optimizer.library import OptimizingLibrary
from nballoc.optimizer.lowering.lowerer import Lowerer
from nballoc.optimizer.rewriting.versions import extents_of

_DIGEST = source_digest("compiler", "optimizer")


class Request(dict[str, Any]):
    """The `locals` of a dispatcher that is to be optimized.

    Numba hands that one object through its compiler unchanged, and pickles it with the dispatcher.
    """

    def inspect(self, name: str, findings: list[Finding] | None) -> None:
        """Called for each compilation; with None if the function could not be optimized."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self), dict(self))


def _rebuild(kind: type[Request], local_types: dict[str, Any]) -> Request:
    join_numba()
    return kind(local_types)


_takes_everything = False  # but Numba's and nballoc's own functions
_lowering: list[Any] = []  # the libraries of the lowerings under way; None for a plain one
_first_calls = threading.local()  # its attributes are by the id of a function


def optimize_everything(is_on: bool) -> None:
    global _takes_everything
    join_numba()
    _takes_everything = is_on


def _is_wanted(function: Any, request: Any) -> bool:
    if isinstance(request, Request):
        return True
    parts = [*str(function.__module__).split("."), ""]
    is_internal = parts[0] == "nballoc" or (parts[0] == "numba" and parts[1] != "tests")
    return _takes_everything and not is_internal and not function.__name__.startswith("__numba_")


class _OptimizingPass(typed_passes.NativeLowering):
    lowering_class = Lowerer


def _lower(original: Callable[..., bool], step: Any, state: Any) -> bool:
    function = state.func_id.func
    is_loop = function.__name__.startswith("__numba_parfor_gufunc")
    parent = _lowering[-1] if is_loop and _lowering else None
    library = None
    if parent or _is_wanted(function, state.locals):
        library = _try_optimized(original, state, parent)
    if library is None:
        _lowering.append(None)
        try:
            original(step, state)
        finally:
            _lowering.pop()
        if failure := state.metadata.pop("nballoc failure", None):  # so the fault is not the user's
            message = (
                f"nballoc compiles {function.__qualname__} without optimizing: {failure!r:.300}"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=1)
    if parent and library:
        parent.parallel_sites = [*(parent.parallel_sites or ()), *library.findings]
    if isinstance(state.locals, Request):
        state.locals.inspect(function.__qualname__, library and library.findings)
    return True


def _try_optimized(original: Callable[..., bool], state: Any, parent: Any) -> Any:
    given, function = state.library, state.func_id.func
    if state.flags.debuginfo or not state.flags.nrt or not _is_sound():
        return None
    if given is None:
        state.library = state.targetctx.codegen().create_library(state.func_id.func_qualname)
        state.library.enable_object_caching()
    library, kind = state.library, type(state.library)
    if kind is not OptimizingLibrary.__base__:  # as in a compilation ahead of time
        return None
    library.__class__ = OptimizingLibrary
    library.definition = Location(state.func_ir.loc.filename, state.func_ir.loc.line, 0)
    library.extents = parent.extents if parent else getattr(_first_calls, str(id(function)), {})
    _lowering.append(library)
    try:
        original(_OptimizingPass(), state)
    except Exception as error:
        import os

        if (
            os.environ.get("NBDEBUG") or state.flags.auto_parallel.enabled
        ):  # that lowering changes the code
            raise
        library.__class__, state.library = kind, given
        state.metadata["nballoc failure"] = error
        return None
    finally:
        _lowering.pop()
    return library


@functools.cache
def _is_sound() -> bool:
    for assumption in (Assumption.MEMINFO, Assumption.LOWERING):
        if not holds(assumption):
            message = f"nballoc compiles without optimizing, because {assumption.value}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            return False
    return True


def _cache_key(original: Callable[..., Any], cache: Any, *rest: Any) -> Any:
    """Optimized and plain code never load each other's entries, nor those of another version."""
    request = getattr(cache, "nballoc_request", None)
    key = original(cache, *rest)
    return (*key, _DIGEST, type(request).__name__) if _is_wanted(cache._py_func, request) else key


def _compile_for_call(original: Callable[..., Any], function: Any, *args: Any, **kws: Any) -> Any:
    """Let the compilation see the shapes of the arguments that cause it."""
    key, code = str(id(function.py_func)), function.py_func.__code__
    setattr(
        _first_calls,
        key,
        extents_of(dict(zip(code.co_varnames[: code.co_argcount], args, strict=False))),
    )
    try:
        return original(function, *args, **kws)
    finally:
        vars(_first_calls).pop(key, None)


@functools.cache
def join_numba() -> None:
    if _is_sound():
        for owner, name, wrapper in (
            (typed_passes.BaseNativeLowering, "run_pass", _lower),
            (caching.Cache, "_index_key", _cache_key),
            (dispatcher._DispatcherBase, "_compile_for_args", _compile_for_call),
        ):
            setattr(owner, name, _wrapped(getattr(owner, name), wrapper))


def _wrapped(original: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(original)(lambda *args, **kws: wrapper(original, *args, **kws))
