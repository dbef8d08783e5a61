"""`nballoc.njit`."""

from collections.abc import Callable
from typing import Any

import numba
from numba import prange as prange
from numba.core import sigutils, typeinfer
from numba.extending import is_jitted

from nballoc.errors import HeapAllocationError
from nballoc.optimizer.analysis.findings import Finding
from nballoc.optimizer.explanation import Explanation
from nballoc.optimizer.pipeline import Request, join_numba
from nballoc.optimizer.wishes import Wishes


class _NoHeap(Request):
    wishes = Wishes(needs_findings=True, is_hot=True, may_add_arrays=False)

    def inspect(self, name: str, findings: list[Finding] | None) -> None:
        if findings is None:
            raise HeapAllocationError(
                f"{name} has no_heap=True, but it is compiled without nballoc's analysis, "
                "as happens with debug=True or NUMBA_ENABLE_PROFILING"
            )
        if on_heap := Explanation._of(name, findings)._on_heap():
            raise HeapAllocationError(
                f"{name} has no_heap=True, but may use the heap:\n\n{on_heap}"
            )


def njit(
    signature_or_function: Any = None, *args: Any, no_heap: bool = False, **options: Any
) -> Any:
    """Like `numba.njit`, but the arrays that stay inside a call are kept off the heap.

    It takes every argument of `numba.njit`, and gives an ordinary dispatcher with the same results
    and errors. With `no_heap=True`, compiling raises `HeapAllocationError` if any line may still
    use the heap. `nballoc.explain` shows what became of each array.
    """
    given = signature_or_function
    is_function = not (given is None or isinstance(given, list) or sigutils.is_signature(given))
    signatures = (
        None if is_function or given is None else given if isinstance(given, list) else [given]
    )
    if no_heap and options.get("inline", "never") != "never":
        # Numba would copy the source into each caller, and never compile the function itself.
        options |= {"inline": "never", "forceinline": True}
    lazily = numba.njit(None, *args, **options)

    def decorate(function: Callable[..., Any]) -> Any:
        return request(lazily(function), _NoHeap if no_heap else Request, signatures)

    return decorate(given) if is_function else decorate


def request(dispatcher: Any, kind: type[Request], signatures: list[Any] | None = None) -> Any:
    """Have a dispatcher that has compiled nothing yet be optimized."""
    if not is_jitted(dispatcher):  # NUMBA_DISABLE_JIT
        return dispatcher
    if not join_numba() and kind is _NoHeap:
        kind().inspect(dispatcher.__qualname__, None)
    dispatcher.locals = dispatcher._compiler.locals = kind(dispatcher.locals)
    dispatcher._cache.nballoc_request = dispatcher.locals
    if signatures is not None:
        with typeinfer.register_dispatcher(dispatcher):
            for signature in signatures:
                dispatcher.compile(signature)
            dispatcher.disable_compile()
    return dispatcher
