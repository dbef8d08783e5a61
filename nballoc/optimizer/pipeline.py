"""Where the optimizer joins Numba's compiler, and which functions it takes.

Four of Numba's methods are wrapped when the optimizer is first used. For any other function
they do what they did before.
"""

import functools
import importlib
import threading
import warnings
from collections.abc import Callable
from typing import Any

from numba.core import caching, dispatcher, typed_passes

from nballoc.compiler.assumptions import Assumption, holds
from nballoc.compiler.caching import source_digest
from nballoc.optimizer.analysis.findings import Finding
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


def _lower(run_pass: Callable[..., bool], step: Any, state: Any) -> bool:
    from nballoc.optimizer import attempt

    function, library = state.func_id.func, None
    failure: Exception | None = None
    is_loop = function.__name__.startswith("__numba_parfor_gufunc")
    parent = attempt.under_way[-1] if is_loop and attempt.under_way else None
    if (
        (parent or _is_wanted(function, state.locals))
        and state.flags.nrt
        and not state.flags.debuginfo
    ):
        extents = parent.extents if parent else getattr(_first_calls, str(id(function)), {})
        try:
            library = attempt.lower_optimized(run_pass, state, extents)
        except Exception as error:
            if state.flags.auto_parallel.enabled:  # that lowering has changed the code
                raise
            failure = error
    if library is None:
        attempt.lower_plainly(run_pass, step, state)
    elif library.failure:
        failure = library.failure
    elif parent:
        parent.parallel_sites = [*(parent.parallel_sites or ()), *library.findings]
    if failure:  # plain Numba has none, so the fault is not the user's
        _warn(f"{function.__qualname__} without optimizing: {failure!r:.300}")
    if isinstance(state.locals, Request):
        state.locals.inspect(
            function.__qualname__, library.findings if library and not failure else None
        )
    return True


def _warn(rest: str) -> None:
    warnings.warn(f"nballoc compiles {rest}", RuntimeWarning, stacklevel=2)


def _find_obstacle() -> str | None:
    for assumption in (Assumption.MEMINFO, Assumption.LOWERING):
        if not holds(assumption):
            return assumption.value
    try:
        importlib.import_module("nballoc.optimizer.attempt")
    except (ImportError, AttributeError):
        return Assumption.LOWERING.value
    return None


def _cache_key(original: Callable[..., Any], cache: Any, *rest: Any) -> Any:
    """Optimized and plain code never load each other's entries, nor those of another version."""
    request = getattr(cache, "nballoc_request", None)
    key = original(cache, *rest)
    kind = type(request).__name__ if isinstance(request, Request) else "switch"
    return (*key, _DIGEST, kind) if _is_wanted(cache._py_func, request) else key


def _enable_caching(original: Callable[..., None], function: Any) -> None:
    original(function)
    function._cache.nballoc_request = function.locals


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
def join_numba() -> bool:
    """Returns whether the optimizer can work with this Numba, and warns once if not."""
    if obstacle := _find_obstacle():
        _warn(f"without optimizing, because {obstacle}")
        return False
    for owner, name, wrapper in (
        (typed_passes.BaseNativeLowering, "run_pass", _lower),
        (caching.Cache, "_index_key", _cache_key),
        (dispatcher.Dispatcher, "enable_caching", _enable_caching),
        (dispatcher._DispatcherBase, "_compile_for_args", _compile_for_call),
    ):
        setattr(owner, name, _wrapped(getattr(owner, name), wrapper))
    return True


def _wrapped(original: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(original)(lambda *args, **kws: wrapper(original, *args, **kws))
