"""Compile the twin of a function from its source.

Numba freezes globals as it compiles, so the same source can give other code later. A twin is used
only if a copy without marks comes out as the original did. If there is no twin, the function's
arrays are still counted, at the line that calls it.
"""

import ast
import collections
import re
import types
import warnings
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numba
from numba.core import compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from nballoc.optimizer.analysis.module import Module
from nballoc.optimizer.markers import SOURCE_SUFFIX
from nballoc.optimizer.pipeline import Request, is_internal
from nballoc.profiling.twins.marks import makes_arrays, marking

_NAMES = re.compile(r'[%@](?:"[^"]*"|[-\w$.]+)|#\d+')
_NO_MEANING = ("br", "bitcast", "alloca")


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
    marks: Callable[[type], type] | None = None

    def lowerer(self, base: type) -> type:
        return self.marks(base) if self.marks else base


def is_copy(dispatcher: Any) -> bool:
    return isinstance(dispatcher.locals, _Copy)


def known_twin(result: Any) -> Any:
    """The twin's compile result, the original if it has none, or None if that is not known yet."""
    return (_twins[result.library] or result) if result.library in _twins else None


def twin_of(dispatcher: Any, result: Any, number_for: Numbering) -> Any:
    with global_compiler_lock, warnings.catch_warnings(action="ignore"):
        if result.library not in _twins:
            _twins[result.library] = None  # for a recursion
            if not result.objectmode and makes_arrays(result.library):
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
    try:
        if _fingerprint(_compile(origin, result, None)) == _fingerprint(result):
            return _compile(origin, result, marks)
    except Exception:  # its globals may be gone, or be of another type
        pass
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
    name = result.fndesc.llvm_func_name + SOURCE_SUFFIX
    functions = result.library._get_module_for_linking().functions
    return hasattr(result.library, "findings") or any(each.name == name for each in functions)


def _compile(origin: Origin, result: Any, marks: Callable[[type], type] | None) -> Any:
    dispatcher, source = origin.dispatcher, origin.dispatcher.py_func
    request = _Copy(dispatcher.locals)
    request.optimizes, request.marks = origin.is_optimized, marks
    request.extents = getattr(result.library, "extents", {})
    options = dispatcher.targetoptions | _inherited_options(result)
    cells = [types.CellType() for _ in source.__closure__ or ()]
    function = types.FunctionType(source.__code__, {}, None, source.__defaults__, tuple(cells))
    function.__qualname__, function.__module__ = source.__qualname__, source.__module__
    copy = CPUDispatcher(function, request, options, dispatcher._compiler.pipeline_class)
    # The copy lasts, so it holds only the globals that it names. For its own name it finds itself.
    for name in {"__name__", "__builtins__", *_names(source.__code__)} & source.__globals__.keys():
        value = source.__globals__[name]
        function.__globals__[name] = copy if value is dispatcher else value
    for cell, given in zip(cells, source.__closure__ or (), strict=True):
        cell.cell_contents = copy if given.cell_contents is dispatcher else given.cell_contents
    copy.compile(origin.argument_types if _is_generator(result) else result.signature)
    _copies.append(copy)  # it owns the entry point
    return copy.overloads[origin.argument_types]


def _names(code: types.CodeType) -> set[str]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*map(_names, inner))


def _inherited_options(result: Any) -> dict[str, Any]:
    """A function takes these from the one whose compilation first needed it."""
    flags = compiler.Flags.demangle(result.fndesc.abi_tags[0])
    fast = re.search(r"fastmath=FastMathOptions\((\{.*?\})\)", flags)
    return {
        "fastmath": ast.literal_eval(fast[1]) if fast else False,
        "error_model": "numpy" if "error_model=numpy" in flags else "python",
    }


def _fingerprint(result: Any) -> collections.Counter[str]:
    """The instructions that a function can reach, and its constant data, without any names."""
    module, name = (
        Module(str(result.library._get_module_for_linking())),
        result.fndesc.llvm_func_name,
    )
    root = name + SOURCE_SUFFIX if name + SOURCE_SUFFIX in module.functions else name
    roots = [
        each
        for each in module.functions
        if each == root or ("_next" in each and _is_generator(result))
    ]
    data = dict(
        re.findall(
            r'(?m)^@"?(\.const\.(?:array|bytes)[^ "]*|numba\.dynamic[^ "]*)"? = (.*)$', module.rest
        )
    )
    found: collections.Counter[str] = collections.Counter()
    for function in module.callees_first(
        roots, lambda f: [n for each in f.instructions for n in each.globals]
    ):
        for each in function.instructions:
            if each.opcode not in _NO_MEANING and "@NRT_" not in each.rest:
                found[f"{each.opcode} {sorted(_NAMES.sub('', each.rest).split())}"] += 1
                found.update(data[name] for name in each.globals if name in data)
    return found
