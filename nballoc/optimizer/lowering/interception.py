"""Stand in for one of Numba's code generators, so that the code around it stays Numba's own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def intercepting(
    module: Any, name: str, builder: Any, stand_in: Callable[..., Any]
) -> Iterator[None]:
    """Have calls of `module.name(context, builder, ...)` go to `stand_in(original, ...)`.

    Numba compiles under one lock, and a function that it compiles meanwhile has another builder.
    """
    original = getattr(module, name)

    def choose(context: Any, given: Any, *rest: Any) -> Any:
        if given is not builder:
            return original(context, given, *rest)
        return stand_in(lambda: original(context, given, *rest), *rest)

    setattr(module, name, choose)
    try:
        yield
    finally:
        setattr(module, name, original)
