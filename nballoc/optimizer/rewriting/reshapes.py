"""Keep an array that is reshaped in registers.

Numba passes its helper the addresses of fields in the array's description. That forces the whole
description into memory, where the analysis cannot follow the array. So the helper gets copies.
"""

from nballoc.optimizer.analysis.module import Function, Instruction, integer_in
from nballoc.optimizer.analysis.runtime import RESHAPE

_COPY = "%copy."


def isolate_reshapes(function: Function) -> None:
    for number, call in enumerate(function.calls):
        if call.callee == RESHAPE and call.name and _COPY not in call.rest:
            old, new = integer_in(call.operands[0]), integer_in(call.operands[3])
            if (old, new) == (0, 1):
                _one_item(call, f"{_COPY}{number}")
            elif old is not None and new is not None:
                _on_copies(function, call, f"{_COPY}{number}", (old, old, new, new))


def _one_item(call: Instruction, name: str) -> None:
    """Numba's `min` and `max` do this. It succeeds if the new extent is 1."""
    shape, strides, itemsize = call.values[4:7]
    call.replace(
        f"  store i64 {itemsize}, i64* {strides}",
        f"  {name}.extent = load i64, i64* {shape}",
        f"  {name}.fits = icmp eq i64 {name}.extent, 1",
        f"  {call.name} = zext i1 {name}.fits to i32",
    )


def _on_copies(function: Function, call: Instruction, name: str, lengths: tuple[int, ...]) -> None:
    """The helper reads the old shape and strides and the new shape, and writes the new strides."""
    operands, before, after = list(call.operands), list[str](), list[str]()
    for position, length in zip((1, 2, 4, 5), lengths, strict=True):
        copy, field = f"{name}.{position}", call.values[position]
        function.entry.start.insert_before(f"  {copy} = alloca i64, i64 {max(length, 1)}")
        operands[position] = f"i64* {copy}"
        for at in range(length):
            source, target = (copy, field) if position == 5 else (field, copy)
            (after if position == 5 else before).extend(
                [
                    f"  {copy}.from{at} = getelementptr i64, i64* {source}, i64 {at}",
                    f"  {copy}.to{at} = getelementptr i64, i64* {target}, i64 {at}",
                    f"  {copy}.word{at} = load i64, i64* {copy}.from{at}",
                    f"  store i64 {copy}.word{at}, i64* {copy}.to{at}",
                ]
            )
    call.replace(*before, f"  {call.name} = call i32 @{RESHAPE}({', '.join(operands)})", *after)
