"""`nballoc.explain`."""

import inspect
from typing import Any

import numpy as np
from numba.core import compiler, config
from numba.core.registry import CPUDispatcher
from numba.extending import is_jitted

from nballoc.optimizer.analysis.findings import Finding
from nballoc.optimizer.decorator import request
from nballoc.optimizer.explanation import Explanation
from nballoc.optimizer.pipeline import Question


def explain(function: Any, /, *args: Any, **kwargs: Any) -> Explanation:
    """Say what `nballoc.njit` does with each array of a function, for these arguments' types.

    The function may come from `nballoc.njit` or `numba.njit`, or be plain Python. A copy of it is
    compiled, and nothing runs.
    """
    if not (is_jitted(function) or inspect.isfunction(function)):
        raise TypeError(
            f"explain needs a function, compiled or not, and got {type(function).__name__}"
        )
    copy = _copy_of(function)
    source = copy.py_func
    arrays = [each for each in (*args, *kwargs.values()) if isinstance(each, np.ndarray)]
    if any(each.ndim > 1 and 1 in each.shape for each in arrays):
        copy.locals.wishes = copy.locals.wishes._replace(expects_broadcasts=True)
    inspect.signature(source).bind(*args, **kwargs)  # for its error
    kinds = {name: copy.typeof_pyval(value) for name, value in kwargs.items()}
    _, folded = copy._compiler.fold_argument_types(
        [copy.typeof_pyval(each) for each in args], kinds
    )
    if is_jitted(function) and not function._can_compile:  # it has signatures, and converts to them
        match = function.typingctx.resolve_overload(
            source, function.nopython_signatures, folded, {}
        )
        folded = match.args if match else folded
    return Explanation._of(source.__qualname__, _findings(copy, tuple(folded)))


def explain_types(function: Any, argument_types: tuple[Any, ...]) -> list[Finding]:
    """What `explain` is made from, for a caller that has Numba's types and no values."""
    return _findings(_copy_of(function), argument_types)


def _copy_of(function: Any) -> Any:
    if config.DISABLE_JIT:
        raise RuntimeError(
            "explain has to compile the function, and NUMBA_DISABLE_JIT forbids that"
        )
    options = getattr(function, "targetoptions", {}) | {"nopython": True, "debug": False}
    source, local_types = getattr(function, "py_func", function), getattr(function, "locals", {})
    pipeline = function._compiler.pipeline_class if is_jitted(function) else compiler.Compiler
    return request(CPUDispatcher(source, dict(local_types), options, pipeline), Question)


def _findings(copy: Any, argument_types: tuple[Any, ...]) -> list[Finding]:
    copy.compile(argument_types)
    if copy.locals.findings is None:
        name = copy.py_func.__qualname__
        raise RuntimeError(f"nballoc cannot analyse {name}; a warning has said why")
    return copy.locals.findings
