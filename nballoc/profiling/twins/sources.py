"""Rebuild what a function was compiled from, as far as Numba has kept it.

All of this is a guess, which `compiling.py` checks. A good one only saves a function's lines.
"""

import ast
import pickle
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache, partial
from typing import Any

import numba
from numba.core import compiler, ir, serialize
from numba.core.registry import CPUDispatcher
from numba.core.types import ObjModeDispatcher
from numba.np import npyimpl
from numba.parfors.parfor import Parfor

from nballoc.profiling.twins.listings import Listing

History = Callable[[], AbstractContextManager[None]]
_BROADCAST = npyimpl._broadcast_onto.__code__
_OBJECT_MODE_BLOCK = "ObjModeLiftedWith"  # the name of its class


def copy_of(dispatcher: Any, result: Any, local_types: Any) -> Any:
    """A new dispatcher, whose function sees the globals and the cells that `result` saw."""
    source = dispatcher.py_func
    cells = tuple(types.CellType() for _ in source.__closure__ or ())
    function = types.FunctionType(source.__code__, {}, None, source.__defaults__, cells)
    function.__qualname__ = source.__qualname__
    function.__module__ = None  # type: ignore[assignment]  # no cached code has such symbols
    options = dispatcher.targetoptions | _inherited_options(result)
    copy = CPUDispatcher(function, local_types, options, dispatcher._compiler.pipeline_class)

    def copied(value: Any) -> Any:
        return copy if value is dispatcher else value

    # The copy lasts, so it holds only the globals that it names.
    values = source.__globals__ | _frozen(result, ir.Global, source.__globals__.get)
    for name in {"__name__", "__builtins__", *_names(source.__code__)} & values.keys():
        function.__globals__[name] = copied(values[name])
    values = _contents_of_cells(source)
    values |= _frozen(result, ir.FreeVar, values.get)
    for name, cell in zip(source.__code__.co_freevars, cells, strict=True):
        if name in values:
            cell.cell_contents = copied(values[name])
    return copy


def with_object_mode_of(result: Any, listing: Listing, lowerer: type) -> type:
    """A subclass of a lowerer class. Its `objmode` blocks are the very ones of `result`.

    Numba's code holds the pickle of such a block, or its address if it cannot be pickled.
    """
    kinds = getattr(result.type_annotation, "typemap", {}).values()
    blocks = {_start(k.dispatcher): k for k in kinds if isinstance(k, ObjModeDispatcher)}
    pickles = {
        _start(pickle.loads(each)[0]): each for each in listing.data_with(_OBJECT_MODE_BLOCK)
    }

    class Sharing(lowerer):
        def _lower_call_ObjModeDispatcher(self, kind: Any, *rest: Any) -> Any:
            start, dumps = _start(kind.dispatcher), serialize.dumps
            kind = blocks.get(start, kind)

            def dumps_as_before(value: Any) -> bytes:
                is_block = type(value) is tuple and value and value[0] is kind.dispatcher
                return pickles[start] if is_block else dumps(value)

            serialize.dumps = dumps_as_before
            try:
                return super()._lower_call_ObjModeDispatcher(kind, *rest)
            finally:
                serialize.dumps = dumps

    return Sharing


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
    ready = result.target_context.cached_internal_func
    hidden = {key: ready.pop(key) for key in list(ready) if key[0] is _BROADCAST}
    try:
        yield
    finally:
        ready.update(hidden)


@contextmanager
def _after_a_broadcast(result: Any) -> Iterator[None]:
    _compile_a_broadcast(_inherited_options(result)["error_model"])
    yield


@cache
def _compile_a_broadcast(error_model: str) -> None:
    numba.njit("f8[::1](f8[::1])", error_model=error_model, forceinline=False)(lambda a: -a)


def _start(block: Any) -> tuple[str, int]:
    place = block.func_ir.loc
    return place.filename, place.line


def _frozen(result: Any, kind: Any, current: Callable[[str], Any]) -> dict[str, Any]:
    """The values in the typed code, which a result from the disk cache does not have.

    Code that Numba has inlined may use a name for something else. Then the current value wins.
    """
    found: dict[str, Any] = {}
    for read in _expressions(getattr(result.type_annotation, "blocks", {}).values()):
        if type(read) is kind and (read.name not in found or read.value is current(read.name)):
            found[read.name] = read.value
    return found


def _expressions(blocks: Iterable[Any]) -> Iterator[Any]:
    for statement in (each for block in blocks for each in block.body):
        if isinstance(statement, Parfor):
            yield from _expressions([statement.init_block, *statement.loop_body.values()])
        elif isinstance(statement, ir.Assign):
            yield statement.value


def _contents_of_cells(function: Any) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the variable has been deleted
            found[name] = cell.cell_contents
    return found


def _names(code: types.CodeType) -> set[str]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*map(_names, inner))


def _inherited_options(result: Any) -> dict[str, Any]:
    """A function takes these from the one whose compilation first needed it."""
    flags = compiler.Flags.demangle(result.fndesc.abi_tags[0])
    fast = flags.partition("fastmath=FastMathOptions({")[2].partition("}")[0]
    return {
        "fastmath": ast.literal_eval(f"{{{fast}}}") if fast else False,
        "error_model": "numpy" if "error_model=numpy" in flags else "python",
        "forceinline": "forceinline=True" in flags,
    }
