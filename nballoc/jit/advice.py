"""Add what to write instead to the errors that Numba words itself.

Numba refuses an unknown attribute, a `with` block or a foreign function before any code of
nballoc is asked. So its message is recognised afterwards. One that is not stays as it was.
"""

import re
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from numba.core import event

from nballoc.jit.boxing import CLASSES
from nballoc.jit.overloading import public_names
from nballoc.jit.types import ARENA, PIECE, PIECE_ALLOCATOR, Integers

_PREFIX = "\nnballoc: "
_TYPES = {str(kind): kind for kind in CLASSES}
_ANY_TYPE = "|".join(map(re.escape, _TYPES))
_ATTRIBUTE = r"Unknown attribute '(\w+)' of type "
# A call that has no implementation, except those that a piece may take part in.
_CALL = r"(?:>>> (?!_|eq\(|ne\(|contains\(|impl_)\w+|use of getiter with parameters )\("
# The second is how Numba fails on an operator such as `+=`.
_READ_ONLY = r">>> setitem\(readonly array|'NoneType' object has no attribute 'args'"

_FILL = "an allocator has only `empty` and `zeros`; write `a = pool.empty(shape); a[...] = value`"
_COPY = "an allocator has only `empty` and `zeros`; write `a = pool.empty_like(b); a[...] = b`"
_VIEW = "a piece is not an array; get one with `piece.view(dtype)`"
_NO_WITH = (
    "`with` works in Python only. Put it around the call of this function; "
    "inside, write `mark = arena.mark()` and `arena.release(mark)`, or `pool.free(piece)`"
)
_CONSTRUCTORS = {
    **dict.fromkeys(("ones", "full", "ones_like", "full_like"), _FILL),
    **dict.fromkeys(("array", "asarray", "copy"), _COPY),
}
_INSTEAD = {
    PIECE_ALLOCATOR: {
        **_CONSTRUCTORS,
        **dict.fromkeys(
            ("mark", "release", "scope"),
            "only an Arena has marks; the arrays of a Pool or an Allocator free themselves, "
            "and a piece is freed by `pool.free(piece)`",
        ),
    },
    ARENA: {
        **_CONSTRUCTORS,
        **dict.fromkeys(
            ("alloc", "try_alloc", "piece"),
            "an Arena has no pieces; write `arena.empty(count, dtype)`, or use a Pool",
        ),
        **dict.fromkeys(
            ("free", "clear", "reset", "scope"),
            "an Arena frees by mark; write `mark = arena.mark()` before allocating, "
            "and `arena.release(mark)` after",
        ),
    },
    PIECE: {
        **dict.fromkeys(("free", "release", "close"), "write `pool.free(piece)`"),
        **dict.fromkeys(("shape", "dtype", "ndim", "reshape", "fill", "sum", "copy"), _VIEW),
    },
}


def _for_attribute(name: str, kind: Any) -> str:
    if name in _INSTEAD[kind]:
        return _INSTEAD[kind][name]
    if any(hasattr(each, name) for each in CLASSES[kind]):
        return f"`{name}` works in Python only; use it outside the compiled function"
    return f"in compiled code this has {', '.join(public_names(kind))}"


def _for_global(name: str) -> str:
    return (
        f"`{name}` works in Python only; call it outside the compiled function, "
        "and pass the allocator in as an argument"
    )


def _is_ours(value: Any) -> bool:
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return str(module).partition(".")[0] == "nballoc"


def _mentions_nballoc(function: Callable[..., Any], arguments: Any) -> bool:
    named = [function.__globals__.get(name) for name in function.__code__.co_names]
    return any(isinstance(each, Integers) for each in arguments) or any(map(_is_ours, named))


def _advice_for(text: str, function: Any, arguments: Any) -> Iterator[tuple[re.Match[str], str]]:
    """The places in a message that deserve advice, each with its advice."""
    if found := re.search(rf"{_ATTRIBUTE}(?:OptionalType\()?({_ANY_TYPE})", text):
        yield found, _for_attribute(found[1], _TYPES[found[2]])
    if found := re.search(rf"{_ATTRIBUTE}Module\(<module 'nballoc'", text):
        yield found, _for_global(found[1])
    found = re.search(r"Untyped global name '(\w+)'", text)
    if found and _is_ours(function.__globals__.get(found[1])):
        yield found, _for_global(found[1])
    if found := re.search(rf"No definition for lowering (?:{_ANY_TYPE})\.(\w+) =", text):
        yield found, f"`{found[1]}` cannot be changed; keep the new value in a variable"
    if found := re.search(rf"{_CALL}(?:.*, )?{re.escape(str(PIECE))}[,)]", text):
        yield found, _VIEW
    if found := re.search(rf"Cannot unify ({_ANY_TYPE}) and ({_ANY_TYPE})", text):
        yield found, "one variable cannot hold both; give each a name of its own"
    found = re.search(_READ_ONLY, text)
    if found and "readonly_view" in function.__code__.co_names:
        yield found, "the array of `readonly_view` cannot be written; use `view`, or `.copy()` it"
    found = re.search(r"(?:Illegal use of|Unsupported|The 'with) \(?context.manager", text)
    if found and _mentions_nballoc(function, arguments):
        yield found, _NO_WITH


def _advised(text: str, function: Any, arguments: Any) -> str:
    """The message, with advice under the line that it is about."""
    first = next(_advice_for(text, function, arguments), None)
    if first is None or _PREFIX in text:  # a callee's error passes here again
        return text
    found, advice = first
    rest_of_line, _, after = text[found.end() :].partition("\n")
    return f"{text[: found.end()]}{rest_of_line}{_PREFIX}{advice}\n{after}"


class _Adviser(event.Listener):
    def on_start(self, _: Any) -> None:
        """Only a compilation that has failed needs advice."""

    def on_end(self, news: Any) -> None:
        details = getattr(news, "_exc_details", None)  # `is_failed` is inverted in Numba 0.68
        function = getattr(news.data["dispatcher"], "py_func", None)
        if details and isinstance(function, FunctionType):
            error = details[1]
            if error.args and isinstance(error.args[0], str):
                error.args = _advised(error.args[0], function, news.data["args"]), *error.args[1:]


event.register("numba:compile", _Adviser())
