"""Where the optimizer joins Numba's compiler, and which functions it takes.

Four of Numba's methods are wrapped when the optimizer is first used. For any other function
they do what they did before.
"""

import functools
import importlib
import warnings
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

from numba.core import config
from numba.core.registry import CPUDispatcher

from nballoc.compiler import patches
from nballoc.compiler.assumptions import Assumption, holds
from nballoc.compiler.building.caching import source_digest
from nballoc.compiler.extending.locks import compiler_lock
from nballoc.optimizer import canary
from nballoc.optimizer.analysis.findings import Finding
from nballoc.optimizer.versions import storage
from nballoc.optimizer.wishes import Wishes

_DIGEST = source_digest("compiler", "optimizer")


class Request(dict[str, Any]):
    """The `locals` of a dispatcher that is to be optimized.

    Numba hands that one object through its compiler unchanged, and pickles it with the dispatcher.
    """

    optimizes = True
    wishes = Wishes()
    extents: Mapping[str, int] = MappingProxyType({})  # the findings are for these arguments

    def lowerer(self, base: type) -> type:
        """The class to lower with."""
        return base

    def inspect(self, name: str, findings: list[Finding] | None) -> None:
        """Called for each compilation; with None if the function could not be optimized."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self), dict(self))


class Question(Request):
    """It keeps the findings of the latest compilation."""

    wishes = Wishes(needs_findings=True, expects_broadcasts=False)
    findings: list[Finding] | None = None

    def inspect(self, name: str, findings: list[Finding] | None) -> None:
        self.findings = findings


def _rebuild(kind: type[Request], local_types: dict[str, Any]) -> Request:
    join_numba()
    return kind(local_types)


_has_joined: bool | None = None  # None until the self-test has ended
_takes_everything = False  # but Numba's and nballoc's own functions
_under_way: list[tuple[Any, Request | None, str]] = []  # each lowering's state, request and owner


def optimize_everything(is_on: bool) -> None:
    global _takes_everything
    join_numba()
    _takes_everything = is_on


def is_internal(function: Any) -> bool:
    """Whether it is Numba's own or nballoc's."""
    package, inner, *_ = *str(function.__module__).split("."), ""
    is_theirs = package == "nballoc" or (package == "numba" and inner != "tests")
    return is_theirs or function.__name__.startswith("__numba_")


def _request_for(function: Any, local_types: Any) -> Request | None:
    if _has_joined is False:
        return None
    if isinstance(local_types, Request):
        return local_types
    return Request() if _takes_everything and not is_internal(function) else None


def _lower(run_pass: Callable[..., bool], step: Any, state: Any) -> bool:
    """The body of a parallel loop is compiled as the function around it is."""
    from nballoc.optimizer.attempt import is_loop_body

    function, local_types = state.func_id.func, state.get("locals")  # Numba's pass needs none
    outer, request, owner = None, _request_for(function, local_types), storage.name_of(function)
    if is_loop_body(state) and _under_way:
        outer, request, owner = _under_way[-1]
    _under_way.append((state, request, owner))
    try:
        findings = _lower_as_requested(run_pass, step, state, request, owner)
    finally:
        _under_way.pop()
    if outer is None and request is not None:
        request.inspect(function.__qualname__, findings)
    elif outer is not None and findings is not None and hasattr(outer.library, "parallel_sites"):
        outer.library.parallel_sites = [*(outer.library.parallel_sites or ()), *findings]
    return True


def _lower_as_requested(
    run_pass: Callable[..., bool], step: Any, state: Any, request: Request | None, owner: str
) -> list[Finding] | None:
    """Returns what the optimizer found, or None if the function is compiled plainly."""
    from nballoc.optimizer import attempt

    library, failure = None, None
    is_wanted = request is not None and request.optimizes and state.flags.nrt
    if is_wanted and config.DEBUGINFO_DEFAULT:
        _warn_of_debugging()
    if request is not None and is_wanted and not state.flags.debuginfo:
        try:
            library = attempt.lower_optimized(
                run_pass, step, state, request.lowerer, request.extents, request.wishes, owner
            )
            failure = library and library.failure
        except Exception as error:
            if state.flags.auto_parallel.enabled:  # that lowering has changed the code
                raise
            failure = error
    if library is None:
        run_pass(
            step if request is None else attempt.pass_with(request.lowerer(step.lowering_class)),
            state,
        )
    if failure and _has_joined:  # plain Numba has none, so the fault is not the user's
        _warn(f"{state.func_id.func_qualname} without optimizing: {failure!r:.300}")
    return library.findings if library and not failure else None


@functools.cache
def _warn_of_debugging() -> None:
    _warn(
        "without optimizing, because NUMBA_ENABLE_PROFILING or NUMBA_DEBUGINFO asks for debug "
        "information; NUMBA_DEBUGINFO=0 turns that off, and leaves the profiling on"
    )


def _warn(rest: str) -> None:
    warnings.warn(f"nballoc compiles {rest}", RuntimeWarning, stacklevel=2)


def _cache_key(original: Callable[..., Any], cache: Any, *rest: Any) -> Any:
    """Optimized and plain code never load each other's entries, nor those of another version."""
    request = _request_for(cache._py_func, getattr(cache, "nballoc_request", None))
    key = original(cache, *rest)
    if request is None:
        return key
    storage.note(cache)
    return *key, _DIGEST, type(request).__name__, config.DEBUGINFO_DEFAULT


def _enable_caching(original: Callable[..., None], function: Any) -> None:
    original(function)
    function._cache.nballoc_request = function.locals


def join_numba() -> bool:
    """Returns whether the optimizer can work with this Numba, and warns once if not."""
    if _has_joined is None:
        with compiler_lock:  # the self-test needs this one, so no other may be taken first
            if _has_joined is None:
                _join()
    return bool(_has_joined)


def _join() -> None:
    global _has_joined
    obstacle = _find_obstacle()
    _has_joined = obstacle is None
    if obstacle:
        _warn(f"without optimizing, because {obstacle}")


def _find_obstacle() -> str | None:
    for assumption in (Assumption.MEMINFO, Assumption.LOWERING):
        if not holds(assumption):
            return assumption.value
    try:
        importlib.import_module("nballoc.optimizer.attempt")
        entry = importlib.import_module("nballoc.optimizer.versions.entry")
        importlib.import_module(entry.SERVER)
    except (ImportError, AttributeError):
        return Assumption.LOWERING.value
    patches.LOWER.wrap(_lower)
    patches.CACHE_KEY.wrap(_cache_key)
    patches.ENABLE_CACHING.wrap(_enable_caching)
    patches.GUFUNC_CALL.wrap(entry.call_from_gufunc)
    if config.DISABLE_JIT or config.DEBUGINFO_DEFAULT or canary.sings(_compile_canary):
        return None
    return "this Numba or LLVM does not compile its self-test as expected"


def _compile_canary(function: Any, argument_types: tuple[Any, ...]) -> tuple[Any, list[Finding]]:
    # It may run within another compilation, from which it would inherit these.
    options = {"_nrt": True, "fastmath": False, "error_model": "python", "forceinline": False}
    compiled, question = CPUDispatcher(function, {}, options | {"nopython": True}), Question()
    compiled.locals = compiled._compiler.locals = question
    compiled.compile(argument_types)
    return compiled, question.findings or []
