"""Rebuild what a function was compiled from, as far as Numba has kept it.

All of this is a guess, which `compiling.py` checks. A good one only saves a function's lines.
"""

import ast
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from numba.core import compiler, ir
from numba.core.registry import CPUDispatcher
from numba.parfors.parfor import Parfor


def copy_of(dispatcher: Any, result: Any, local_types: Any) -> Any:
    """A new dispatcher, whose function sees the globals and the cells that `result` saw."""
    source = dispatcher.py_func
    cells = tuple(types.CellType() for _ in source.__closure__ or ())
    function = types.FunctionType(source.__code__, {}, None, source.__defaults__, cells)
    function.__qualname__ = source.__qualname__
    function.__module__ = None  # type: ignore[assignment]  # no cached code has such symbols
    options = dispatcher.targetoptions | inherited_options(result)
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


def inherited_options(result: Any) -> dict[str, Any]:
    """A function takes these from the one whose compilation first needed it."""
    flags = compiler.Flags.demangle(result.fndesc.abi_tags[0])
    fast = flags.partition("fastmath=FastMathOptions({")[2].partition("}")[0]
    return {
        "fastmath": ast.literal_eval(f"{{{fast}}}") if fast else False,
        "error_model": "numpy" if "error_model=numpy" in flags else "python",
        "forceinline": "forceinline=True" in flags,
    }
