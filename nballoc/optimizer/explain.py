"""`nballoc.explain`."""

import inspect
from typing import Any

from numba.core.registry import CPUDispatcher
from numba.extending import is_jitted

from nballoc.optimizer.analysis.findings import Finding
from nballoc.optimizer.decorator import request
from nballoc.optimizer.explanation import Explanation
from nballoc.optimizer.pipeline import Request


class _Question(Request):
    findings: list[Finding] | None = None

    def inspect(self, name: str, findings: list[Finding] | None) -> None:
        self.findings = findings


def explain(function: Any, /, *args: Any, **kwargs: Any) -> Explanation:
    """Say what `nballoc.njit` does with each array of a function, for these arguments' types.

    The function may come from `nballoc.njit` or `numba.njit`, or be plain Python. A copy of it is
    compiled, and nothing runs.
    """
    if not (is_jitted(function) or inspect.isfunction(function)):
        raise TypeError(
            f"explain needs a function, compiled or not, and got {type(function).__name__}"
        )
    options = getattr(function, "targetoptions", {}) | {"nopython": True, "debug": False}
    source = getattr(function, "py_func", function)
    copy = request(CPUDispatcher(source, dict(getattr(function, "locals", {})), options), _Question)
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
    copy.compile(tuple(folded))
    if copy.locals.findings is None:
        raise RuntimeError(f"nballoc cannot analyse {source.__qualname__}; a warning has said why")
    return Explanation._of(source.__qualname__, copy.locals.findings)
