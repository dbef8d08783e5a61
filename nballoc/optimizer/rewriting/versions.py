"""Add a version of a function for the small extents that its first arguments had.

With `position.shape[1]` known to be 3, LLVM unrolls the loops over a row and keeps the row's
temporaries in registers. A test at entry picks the version, so other shapes lose nothing.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from nballoc.optimizer.analysis.flow import closure
from nballoc.optimizer.analysis.module import Function, Module
from nballoc.optimizer.analysis.placement import Plan
from nballoc.optimizer.analysis.runtime import ALLOCATE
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
                extents[f"%arg.{name}.5.{axis}"] = extent, _LONGEST_ROW if axis else first
            extents[f"%arg.{name}.2"] = array.size, first if array.ndim == 1 else _LONGEST_ROW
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
    rows = {name for name in small if extents[name][1] == _LONGEST_ROW and ".5." in name}
    chosen |= {name for name in rows if small[name] <= _LONGEST_GUESS}
    return {name: small[name] for name in function.parameters if name in chosen}


def add_version(module: Module, function: Function, constants: Mapping[str, int]) -> None:
    header, body, calls = function.header, function.body(), []
    label, _, rest = body.partition("\n")
    for version, known in (("small", constants), ("general", {})):
        symbol = f'@"{function.name}.{version}"'
        own = header.replace(function.symbol, symbol, 1).replace("define ", "define internal ", 1)
        for name in known:
            own = own.replace(f"{name},", f"{name}.unused,").replace(f"{name})", f"{name}.unused)")
        values = [f"  {name} = add i64 {value}, 0" for name, value in known.items()]
        module.additions[symbol] = "\n".join([own, label, *values, rest])
        call = f"call i32 {symbol}({', '.join(function.declarations)}) noinline"
        calls += [f"{version}:", f"  %{version}.status = {call}", f"  ret i32 %{version}.status"]
    tests = ["start:", "  %all.0 = and i1 true, true"]
    for at, (name, value) in enumerate(constants.items()):
        tests += [
            f"  %is.{at} = icmp eq i64 {name}, {value}",
            f"  %all.{at + 1} = and i1 %all.{at}, %is.{at}",
        ]
    branch = f"  br i1 %all.{len(constants)}, label %small, label %general"
    module.functions[function.name] = Function(
        "\n".join([header, *tests, branch, *calls, "}"]), module
    )
