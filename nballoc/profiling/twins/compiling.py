"""Compile the twin of a function, and make sure that it is the program that it stands in for.

If there is no twin, the original runs, and what it makes is counted at the line that calls it.
"""

import warnings
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numba

from nballoc.compiler.extending.locks import compiler_lock
from nballoc.optimizer.markers import SOURCE_SUFFIX
from nballoc.optimizer.pipeline import Request, is_internal
from nballoc.profiling.twins.listings import Listing, listing_of
from nballoc.profiling.twins.marks import allocates, marking
from nballoc.profiling.twins.pickles import histories, with_pickles_of
from nballoc.profiling.twins.sources import copy_of


class Origin(NamedTuple):
    """What a line was compiled as."""

    dispatcher: Any
    argument_types: tuple[Any, ...]
    is_optimized: bool


Numbering = Callable[[str, int, str, Origin], int]  # a filename, a line and a function's name first

owners: "weakref.WeakKeyDictionary[Any, tuple[Any, Any]]" = weakref.WeakKeyDictionary()
"""For each library, a weak reference to its dispatcher, and the types of its arguments."""
_twins: dict[Any, Any] = {}  # by library; None where there is none
_copies: list[Any] = []


class _Copy(Request):
    adapt: Callable[[type], type]

    def lowerer(self, base: type) -> type:
        return self.adapt(base)


def is_copy(dispatcher: Any) -> bool:
    return isinstance(dispatcher.locals, _Copy)


def known_twin(result: Any) -> Any:
    """The twin's compile result, the original if it has none, or None if that is not known yet."""
    return (_twins[result.library] or result) if result.library in _twins else None


def twin_of(dispatcher: Any, result: Any, number_for: Numbering) -> Any:
    with compiler_lock, warnings.catch_warnings(action="ignore"):
        if result.library not in _twins:
            _twins[result.library] = None  # for a recursion
            if not result.objectmode and allocates(result.library):
                _twins[result.library] = _try_twin(dispatcher, result, number_for)
    return known_twin(result)


def _try_twin(dispatcher: Any, result: Any, number_for: Numbering) -> Any:
    origin = Origin(dispatcher, result.signature.args, _is_optimized(result))
    name = dispatcher.py_func.__name__
    marks: Any = partial(
        marking,
        number_for=lambda filename, line: number_for(filename, line, name, origin),
        twin_of=partial(_callee_and_twin, number_for),
    )
    with suppress(Exception):  # its globals may be gone, or be of another type
        expected = _listing(result, {})
        plain = partial(with_pickles_of, result, expected)
        for history in histories(result, expected):
            with history():
                twin = _compile(origin, result, lambda base: marks(plain(base)))
            if all(set(new.data) <= set(old.data) for new, old in _pairs(twin, dispatcher)):
                with history():  # after the twin, so that this sees what has changed meanwhile
                    unmarked = _compile(origin, result, plain)
                if all(new == old for new, old in _pairs(unmarked, dispatcher)):
                    return twin.overloads[origin.argument_types]
    return None


def _callee_and_twin(number_for: Numbering, library: Any) -> Any:
    owner, argument_types = owners.get(library, (None, None))
    dispatcher = owner and owner()
    if dispatcher is None or is_internal(dispatcher.py_func):
        return None
    result = dispatcher.overloads.get(argument_types)
    if result is None or _is_generator(result):
        return None
    twin = twin_of(dispatcher, result, number_for)
    return None if twin is result else (result, twin)


def _is_generator(result: Any) -> bool:
    """Then its twin returns another type."""
    return isinstance(result.signature.return_type, numba.types.Generator)


def _is_optimized(result: Any) -> bool:
    return hasattr(result.library, "findings") or _unversioned(result) is not None


def _unversioned(result: Any) -> str | None:
    """The optimizer's copy of a function, from before the rewriting."""
    name = result.fndesc.llvm_func_name + SOURCE_SUFFIX
    functions = result.library._get_module_for_linking().functions
    return name if any(each.name == name for each in functions) else None


def _compile(origin: Origin, result: Any, adapt: Callable[[type], type]) -> Any:
    request = _Copy(origin.dispatcher.locals)
    request.optimizes, request.adapt = origin.is_optimized, adapt
    copy = copy_of(origin.dispatcher, result, request)
    copy.compile(origin.argument_types if _is_generator(result) else result.signature)
    _copies.append(copy)  # it owns the entry point
    return copy


def _pairs(copy: Any, dispatcher: Any) -> list[tuple[Listing, Listing]]:
    """The copy's listing and the original's, for each signature. A recursion may need several."""
    shared = [kinds for kinds in copy.overloads if kinds in dispatcher.overloads]
    pairs = [(copy.overloads[kinds], dispatcher.overloads[kinds]) for kinds in shared]
    aliases = {
        each.fndesc.llvm_func_name: f"nballoc.signature.{position}"
        for position, pair in enumerate(pairs)
        for each in pair
    }
    return [(_listing(new, aliases), _listing(old, aliases)) for new, old in pairs]


def _listing(result: Any, aliases: dict[str, str]) -> Listing:
    """Python's wrapper follows from the signature, but it alone leads to a generator's body."""
    if _is_generator(result):
        return listing_of(result.library, result.fndesc.llvm_cpython_wrapper_name, aliases)
    return listing_of(result.library, _unversioned(result) or result.fndesc.llvm_func_name, aliases)
