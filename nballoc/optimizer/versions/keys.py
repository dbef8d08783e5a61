"""Choose the parameters whose small values get a version."""

import enum
from collections.abc import Iterator
from typing import NamedTuple

from nballoc.optimizer.analysis import convention
from nballoc.optimizer.analysis.escape import Analysis
from nballoc.optimizer.analysis.flow import closure
from nballoc.optimizer.analysis.runtime import ALLOCATE
from nballoc.optimizer.ir.function import Function, Instruction
from nballoc.optimizer.ir.syntax import WORD
from nballoc.optimizer.linalg.kernels import FIELDS
from nballoc.optimizer.markers import LINEAR_ALGEBRA, NOTE

# Each fits a byte. A row that sizes nothing is worth a constant only if it is very short.
_LARGEST_SIZE, _LONGEST_ROW, _LARGEST_STRIDE = 16, 4, 128


class Caller(enum.Enum):
    """The wrappers that may ask for a version. Around each of them, other threads can run."""

    PYTHON = enum.auto()
    GUFUNC = enum.auto()
    PARALLEL_LOOP = enum.auto()


class Part(NamedTuple):
    """One parameter. In a key, 0 stands for all values that are not small."""

    position: int
    name: str
    most: int
    is_size: bool  # a call has a version only if one of these is small

    def value_of(self, argument: int) -> int:
        return argument if 0 < argument <= self.most else 0


def key_of(analyses: dict[str, Analysis], root: str, caller: Caller) -> tuple[Part, ...]:
    """Empty if the function would gain nothing, or has no room in its frame."""
    function, parts = analyses[root].function, []
    if analyses[root].is_recursive:
        return ()
    sizes = _Sizes(analyses).of(root, is_in_loop=caller is not Caller.PYTHON)
    if caller is Caller.PARALLEL_LOOP:
        sizes.update(name for name in function.parameters if _bounds_expression(function, name))
    for position, (kind, name) in enumerate(function.arguments if sizes else ()):
        if name in sizes:
            most = _LARGEST_SIZE
        elif convention.is_row_extent(name):
            most = _LONGEST_ROW
        else:
            most = _LARGEST_STRIDE * convention.is_stride(name)
        if most and kind == WORD and function.users[name]:
            parts.append(Part(position, convention.name_of(name), most, name in sizes))
    return tuple(parts) if any(each.is_size for each in parts) else ()


def _bounds_expression(function: Function, parameter: str) -> bool:
    """In a parallel loop, Numba has turned array expressions into loops that make no array."""
    is_compared = any(each.opcode == "icmp" for each in function.users[parameter])
    is_row = convention.is_row_extent(parameter) and is_compared
    return is_row or convention.is_loose_extent(parameter)


class _Sizes:
    """The parameters on which the size of an array in a loop depends, also in a callee."""

    def __init__(self, analyses: dict[str, Analysis]) -> None:
        self._analyses = analyses
        self._known: dict[tuple[str, bool], set[str]] = {}

    def of(self, name: str, is_in_loop: bool) -> set[str]:
        if (name, is_in_loop) not in self._known:
            function, flow = self._analyses[name].function, self._analyses[name].flow
            calls = (each for each in function.calls if each.block in flow.normal)
            sizes = {s for c in calls for s in self._in(c, is_in_loop or c.block in flow.loops)}
            self._known[name, is_in_loop] = _parameters_behind(function, sizes)
        return self._known[name, is_in_loop]

    def _in(self, call: Instruction, is_in_loop: bool) -> list[str]:
        if callee := self._analyses.get(call.callee):
            sizes, parameters = self.of(call.callee, is_in_loop), callee.function.parameters
            return [v for v, name in zip(call.values, parameters, strict=False) if name in sizes]
        if is_in_loop and call.callee.startswith(LINEAR_ALGEBRA):
            return [*call.values[1::FIELDS], *call.values[2::FIELDS]]
        is_sized = is_in_loop and call.callee in (ALLOCATE, NOTE)
        return [call.values[-1 if call.callee == NOTE else 0]] if is_sized else []


def _parameters_behind(function: Function, sizes: set[str]) -> set[str]:
    """A size that depends on a loop's counter would not become a constant, and is left out."""

    def inputs(value: str) -> Iterator[str]:
        definition = function.definitions.get(value)
        return iter(definition.uses if definition and definition.opcode != "load" else ())

    def results(value: str) -> list[str]:
        return [each.name for each in function.users[value] if each.name and each.opcode != "load"]

    steps = (each for each in function.instructions if each.opcode == "add")
    counters = [each.name for each in steps if any(each.name in inputs(v) for v in each.uses)]
    steady = sizes - closure(counters, results).keys()
    return {*function.parameters} & closure(steady, inputs).keys()
