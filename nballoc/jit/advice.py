"""Add what to write instead to the errors that Numba words itself.

Numba refuses an unknown attribute, a `with` block or a foreign function before any code of
nballoc is asked. The advice is chosen by which of our types and which of the function's own names
the error mentions. An error that fits no case stays as it was.
"""

import dis
from types import ModuleType
from typing import Any

from numba import TypingError

from nballoc.compiler.building.functions import named_by, names_in
from nballoc.compiler.extending import compilations
from nballoc.compiler.extending.compilations import Compilation
from nballoc.compiler.extending.methods import hidden
from nballoc.jit.overloading import public_names
from nballoc.jit.types import ARENA, CLASSES, PIECE, PIECE_ALLOCATOR, Integers

_PREFIX = "nballoc: "
_FILL = "an allocator has only `empty` and `zeros`; write `a = pool.empty(shape); a[...] = value`"
_COPY = "an allocator has only `empty` and `zeros`; write `a = pool.empty_like(b); a[...] = b`"
_VIEW = "a piece is not an array; get one with `piece.view(dtype)`"
_NO_WITH = (
    "`with` works in Python only. Put it around the call of this function; "
    "inside, write `mark = arena.mark()` and `arena.release(mark)`, or `pool.free(piece)`"
)
# An error with one of these is about a piece that was compared, stored or assigned.
_NOT_AS_ARRAY = (" eq(", " ne(", " contains(", " impl_", " unify ")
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


def _is_ours(value: Any) -> bool:
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return str(module).partition(".")[0] == "nballoc"


def _advice_for(error: BaseException, function: Any, argument_types: Any) -> str | None:
    headline = "".join([line for line in str(error).splitlines() if line.strip()][:3])
    # A type after a bracket or a comma is a member or an argument, and not the error's subject.
    subjects = headline.replace(", ", ",").replace("OptionalType(", "")
    kinds = [kind for kind in CLASSES if f" {kind}" in subjects]
    names = list(names_in(function.__code__))
    quoted = next((name for name in reversed(names) if f"'{name}'" in headline), None)
    assigned = next((name for name in names if f".{name} =" in headline), None)
    if len(kinds) > 1:
        return "one variable cannot hold both; give each a name of its own"
    if kinds and quoted:
        return _for_attribute(quoted, kinds[0])
    if kinds and assigned:
        return f"`{assigned}` cannot be changed; keep the new value in a variable"
    if quoted and ("'nballoc'" in headline or _is_ours(function.__globals__.get(quoted))):
        return (
            f"`{quoted}` works in Python only; call it outside and pass its result as an argument"
        )
    mentioned = [kind for kind in CLASSES if str(kind) in headline]
    if mentioned == [PIECE] and not (quoted or any(each in headline for each in _NOT_AS_ARRAY)):
        return _VIEW
    is_write = "setitem(readonly" in headline or isinstance(error, AttributeError)  # as for `+=`
    if "readonly_view" in names and is_write:
        return "the array of `readonly_view` cannot be written; use `view`, or `.copy()` it"
    has_with = any(each.opname == "WITH_EXCEPT_START" for each in dis.get_instructions(function))
    if has_with and "objmode" not in names and not isinstance(error, TypingError):
        is_ours = any(isinstance(each, Integers) for each in argument_types)
        return _NO_WITH if is_ours or any(map(_is_ours, named_by(function))) else None
    return None


@compilations.on_failure.append
def _advise(compilation: Compilation, error: BaseException) -> None:
    """A callee's error passes here again for each caller. A method's has its own advice."""
    message = error.args[0] if error.args else None
    is_new = isinstance(message, str) and _PREFIX not in message and hidden("") not in message
    if is_new and (advice := _advice_for(error, *compilation)):
        error.args = f"{_PREFIX}{advice}\n{message}", *error.args[1:]
