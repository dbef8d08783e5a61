"""Give a copy the original's pickles, where Numba would make other ones each time it compiles.

Compiled code holds its errors and its `objmode` blocks as pickles. Like those of `sources.py`,
these are guesses that `compiling.py` checks.
"""

import collections
import pickle
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from typing import Any

import numba
from numba.core.types import ObjModeDispatcher
from numba.np import npyimpl

from nballoc.compiler import patches
from nballoc.profiling.twins.listings import Listing
from nballoc.profiling.twins.sources import inherited_options

History = Callable[[], AbstractContextManager[None]]
_MISMATCH = " do not match on "  # in the middle of a parallel function's complaint about sizes


def with_pickles_of(result: Any, listing: Listing, lowerer: type) -> type:
    """A subclass of a lowerer class, with the `objmode` blocks and the complaints of `result`."""
    kinds = getattr(result.type_annotation, "typemap", {}).values()
    blocks = {_start(k.dispatcher): k for k in kinds if isinstance(k, ObjModeDispatcher)}
    pickled = {_start(pickle.loads(p)[0]): p for p in listing.data_with("ObjModeLiftedWith")}
    complaints = collections.defaultdict(list)
    for each in listing.data_with("AssertionError", _MISMATCH):
        complaints[_complaint(pickle.loads(each))].append(each)

    def next_complaint(value: Any) -> bytes | None:
        alike = complaints[key] if (key := _complaint(value)) else None
        return alike.pop(0) if alike else None

    class Sharing(lowerer):
        def lower(self) -> None:
            with _pickling(next_complaint):
                super().lower()

        def _lower_call_ObjModeDispatcher(self, kind: Any, *rest: Any) -> Any:
            """Code holds the pickle of a block, or its address if it cannot be pickled."""
            start = _start(kind.dispatcher)
            kind = blocks.get(start, kind)
            with _pickling(
                lambda value: pickled[start] if _head(value) is kind.dispatcher else None
            ):
                return super()._lower_call_ObjModeDispatcher(kind, *rest)

    return Sharing


def _pickling(known: Callable[[Any], bytes | None]) -> AbstractContextManager[None]:
    return patches.PICKLE_FOR_NUMBA.during(lambda dumps, value: known(value) or dumps(value))


def _head(value: Any) -> Any:
    return value[0] if type(value) is tuple and value else None


def _start(block: Any) -> tuple[str, int]:
    return block.func_ir.loc.filename, block.func_ir.loc.line


def _complaint(error: Any) -> tuple[str, str] | None:
    """Its variables and its place. Numba numbers the variables of the code that it inlines."""
    message = _head(error[1]) if _head(error) is AssertionError and error[1:] else None
    if not isinstance(message, str) or _MISMATCH not in message:
        return None
    variables, _, place = message.partition(_MISMATCH)
    return "".join(each for each in variables if not each.isdigit()), place


def histories(result: Any, listing: Listing) -> list[History]:
    """The states of Numba's compiler that may have given this listing, the likelier first.

    An error in broadcasting names the line that was compiled last. For the first broadcast that a
    process compiles, that is a line of Numba's own, in a helper which later ones find ready.
    """
    if not listing.data_with("unable to broadcast"):
        return [nullcontext]
    first, later = partial(_before_any_broadcast, result), partial(_after_a_broadcast, result)
    return [first, later] if listing.data_with("npyimpl.py") else [later]


@contextmanager
def _before_any_broadcast(result: Any) -> Iterator[None]:
    ready, helper = result.target_context.cached_internal_func, npyimpl._broadcast_onto.__code__
    hidden = {key: ready.pop(key) for key in list(ready) if key[0] is helper}
    try:
        yield
    finally:
        ready.update(hidden)


@contextmanager
def _after_a_broadcast(result: Any) -> Iterator[None]:
    _compile_a_broadcast(inherited_options(result)["error_model"])
    yield


@cache
def _compile_a_broadcast(error_model: str) -> None:
    numba.njit("f8[::1](f8[::1])", error_model=error_model, forceinline=False)(lambda a: -a)
