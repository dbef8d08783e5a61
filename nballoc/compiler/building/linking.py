"""Find the routines that some code can reach, and compile or load them before it runs.

A routine that serves one feature, such as best fit, waits until that feature is switched on.
"""

from collections import defaultdict
from collections.abc import Callable
from types import FunctionType
from typing import Any

from nballoc.compiler.building.functions import named_by

_linked: set[Any] = set()
_features: set[str] = set()
_postponed: defaultdict[str, list[Any]] = defaultdict(list)


class Linkable:
    source: Callable[..., Any]
    feature = ""

    def fill_cell(self) -> None:
        """Make it ready for compiled code to call."""


def link(*functions: Any) -> None:
    """Compile or load every routine that these functions can reach. Threads may race."""
    reached: dict[Any, None] = {}
    waiting = list(functions)
    while waiting:
        function = waiting.pop()
        if function not in _linked and function not in reached:
            reached[function] = None
            waiting += filter(_is_needed, named_by(getattr(function, "source", function)))
    for function in reached:
        if isinstance(function, Linkable):
            function.fill_cell()
    _linked.update(reached)


def link_feature(feature: str) -> None:
    """Call this before any compiled code can find the feature switched on."""
    _features.add(feature)
    link(*_postponed[feature])


def _is_needed(value: Any) -> bool:
    if not isinstance(value, Linkable):
        return isinstance(value, FunctionType) and value.__module__.startswith("nballoc.jit.")
    if value.feature:
        _postponed[value.feature].append(value)  # first, so that `link_feature` cannot miss it
    return not value.feature or value.feature in _features
