"""Add a version of a function for the small extents that its first arguments had.

With `position.shape[1]` known to be 3, LLVM unrolls the loops over a row and keeps the row's
temporaries in registers. A test at entry picks the version, so other shapes lose nothing.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from nballoc.optimizer.analysis import convention
from nballoc.optimizer.analysis.flow import closure
from nballoc.optimizer.analysis.placement import Plan
from nballoc.optimizer.analysis.runtime import ALLOCATE
from nballoc.optimizer.ir.builder import Builder
from nballoc.optimizer.ir.function import Function
from nballoc.optimizer.ir.syntax import INT, WORD, Operand, flag, word
from nballoc.optimizer.markers import NOTE

# The first axis usually counts the data, and a first call is often made on only a few.
_LONGEST_ROW, _LONGEST_VECTOR, _LONGEST_GUESS = 16, 8, 4


def extents_of(arguments: Mapping[str, Any]) -> dict[str, tuple[int, int]]:
    """For each LLVM parameter that is an extent: its value, and the most that is small."""
    extents = {}
    for name, array in arguments.items():
        if isinstance(array, np.ndarray):
            first = _LONGEST_VECTOR if array.ndim == 1 else _LONGEST_GUESS
            for axis, extent in enumerate(array.shape):
                extents[convention.extent_of(name, axis)] = extent, _LONGEST_ROW if axis else first
            longest = first if array.ndim == 1 else _LONGEST_ROW
            extents[convention.size_of(name)] = array.size, longest
    return extents


def constants_for(plan: Plan, extents: Mapping[str, tuple[int, int]]) -> dict[str, int]:
    """The small extents on which the size of an array in a loop depends."""
    function, loops = plan.analysis.function, plan.analysis.flow.loops
    sizes = [
        call.values[-1 if call.callee == NOTE else 0]
        for call in function.calls
        if call.callee in (ALLOCATE, NOTE) and call.block in loops
    ]

    def inputs(value: str) -> Iterator[str]:
        definition = function.definitions.get(value)
        return iter(definition.uses if definition and definition.opcode != "load" else ())

    small = {name: value for name, (value, most) in extents.items() if 0 < value <= most}
    chosen = small.keys() & closure(sizes, inputs)
    if not chosen or plan.analysis.is_recursive:
        return {}
    rows = {
        name for name in small if extents[name][1] == _LONGEST_ROW and convention.is_extent(name)
    }
    chosen |= {name for name in rows if small[name] <= _LONGEST_GUESS}
    return {name: small[name] for name in function.parameters if name in chosen}


def add_version(function: Function, constants: Mapping[str, int]) -> None:
    """The function itself is left with only the test."""
    lines: list[str] = []
    builder, known = Builder(function, lines), {name: word(n) for name, n in constants.items()}
    builder.start_block("start")
    is_small = flag(True)
    for name, value in known.items():
        is_small = builder.binary("and", is_small, builder.equal(Operand(WORD, name), value))
    builder.branch(is_small, "small", "general")
    for label, replaced in (("small", known), ("general", {})):
        version = function.copy(f"{function.name}.{label}", replaced)
        version.forbid_inlining()
        builder.module.functions[version.name] = version
        builder.start_block(label)
        builder.leave(builder.call(INT, version.name, *function.arguments))
    function.replace_body(lines)
