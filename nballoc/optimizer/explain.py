"""`nballoc.explain`."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
from numba.core import compiler, config
from numba.core.registry import CPUDispatcher
from numba.extending import is_jitted

from nballoc.optimizer.analysis.convention import words_in
from nballoc.optimizer.analysis.findings import Finding
from nballoc.optimizer.callables import Call, call_of
from nballoc.optimizer.decorator import request
from nballoc.optimizer.explanation import Explanation
from nballoc.optimizer.pipeline import Question


def explain(function: Any, /, *args: Any, **kwargs: Any) -> Explanation:
    """Say what `nballoc.njit` does with each array of a function, for these arguments.

    The function may come from `nballoc.njit`, `numba.njit` or `numba.guvectorize`, be a method of a
    jitclass, or be plain Python. A copy of it is compiled, and nothing runs.
    """
    call = call_of(function, args, kwargs)
    copy = _copy_of(call.function, call.options)
    given = inspect.signature(copy.py_func).bind(*call.args, **call.kwargs).arguments
    copy.locals.extents = {k: n for each in given.items() for k, n in words_in(*each).items()}
    arrays = [each for each in (*call.args, *call.kwargs.values()) if isinstance(each, np.ndarray)]
    if any(each.ndim > 1 and 1 in each.shape for each in arrays):
        copy.locals.wishes = copy.locals.wishes._replace(expects_broadcasts=True)
    findings = _findings(copy, call.types or _types_of(call, copy))
    return Explanation._of(copy.py_func.__qualname__, findings)


def _types_of(call: Call, copy: Any) -> tuple[Any, ...]:
    function = call.function
    kinds = {name: copy.typeof_pyval(value) for name, value in call.kwargs.items()}
    _, folded = copy._compiler.fold_argument_types(list(map(copy.typeof_pyval, call.args)), kinds)
    if is_jitted(function) and not function._can_compile:  # it has signatures, and converts to them
        signatures = function.nopython_signatures
        match = function.typingctx.resolve_overload(copy.py_func, signatures, folded, {})
        folded = match.args if match else folded
    return tuple(folded)


def explain_types(function: Any, argument_types: tuple[Any, ...]) -> list[Finding]:
    """What `explain` is made from, for a caller that has Numba's types and no values."""
    return _findings(_copy_of(function, {}), argument_types)


def _copy_of(function: Any, options: Mapping[str, Any]) -> Any:
    if config.DISABLE_JIT:
        raise RuntimeError(
            "explain has to compile the function, and NUMBA_DISABLE_JIT forbids that"
        )
    options = {
        **getattr(function, "targetoptions", {}),
        **options,
        "nopython": True,
        "debug": False,
    }
    source, local_types = getattr(function, "py_func", function), getattr(function, "locals", {})
    pipeline = function._compiler.pipeline_class if is_jitted(function) else compiler.Compiler
    return request(CPUDispatcher(source, dict(local_types), options, pipeline), Question)


def _findings(copy: Any, argument_types: tuple[Any, ...]) -> list[Finding]:
    copy.compile(argument_types)
    if copy.locals.findings is None:
        name = copy.py_func.__qualname__
        raise RuntimeError(f"nballoc cannot analyse {name}; a warning has said why")
    return copy.locals.findings
