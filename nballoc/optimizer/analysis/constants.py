"""Recognise an array that only ever holds constants.

If each byte is written with one constant and never with anything else, then every read gives
that constant, or comes before the write. Such a read may give anything, the constant included.
"""

import re
from typing import NamedTuple

from nballoc.optimizer.analysis.escape import Allocation
from nballoc.optimizer.analysis.module import Function, Instruction, integer_in

_SCALARS = {"i8": 1, "i16": 2, "i32": 4, "i64": 8, "half": 2, "float": 4, "double": 8}
_CONSTANT = re.compile(r"(?:<(\d+) x )?(\w+)>? [^%@]*")
_STEP = re.compile(r"(?:\w+ )*?(\w+), [^,]+, i64 (\d+)")
_LARGEST = 1 << 16


class Contents(NamedTuple):
    initializer: str  # an LLVM constant with its type
    writes: list[Instruction]


def constant_contents(function: Function, allocation: Allocation) -> Contents | None:
    nbytes = allocation.nbytes
    if nbytes is None or not 0 < nbytes <= _LARGEST:
        return None
    offsets, pieces, writes = _offsets(function, allocation), [], []
    for user in allocation.trail.ends:
        if _only_reads(user, allocation):
            continue
        piece = _written_by(user, offsets)
        if piece is None:
            return None
        pieces.append(piece)
        writes.append(user)
    fields, end = [], 0
    for offset, size, constant in [*sorted(set(pieces)), (nbytes, 0, "[0 x i8] zeroinitializer")]:
        if offset < end:
            return None
        fields += [f"[{offset - end} x i8] zeroinitializer", constant]
        end = offset + size
    kinds = [re.match(r"[<[].*?[]>]|\w+", each)[0] for each in fields]  # type: ignore[index]
    return (
        Contents(f"<{{ {', '.join(kinds)} }}> <{{ {', '.join(fields)} }}>", writes)
        if writes
        else None
    )


def _offsets(function: Function, allocation: Allocation) -> dict[str, int]:
    """The addresses that lie a known number of bytes into the array."""
    offsets: dict[str, int] = {}
    for value in allocation.trail.values:  # a value follows the one that it is computed from
        definition = function.definitions[value]
        assert definition is not None
        step = _STEP.fullmatch(definition.rest) if definition.opcode == "getelementptr" else None
        base = offsets.get(definition.uses[0]) if definition.uses else None
        if definition in allocation.web.data:
            offsets[value] = 0
        elif base is not None and definition.opcode == "bitcast":
            offsets[value] = base
        elif base is not None and step and step[1] in _SCALARS:
            offsets[value] = base + _SCALARS[step[1]] * int(step[2])
    return offsets


def _only_reads(user: Instruction, allocation: Allocation) -> bool:
    if (user.callee or "").startswith(("llvm.memcpy", "llvm.memmove")):
        return user.values[0] not in allocation.trail.values
    return user.opcode in ("load", "icmp")


def _written_by(user: Instruction, offsets: dict[str, int]) -> tuple[int, int, str] | None:
    """The offset, size and value of a write, if all three are constants."""
    if user.opcode == "store" and user.values[1] in offsets:
        found = _CONSTANT.fullmatch(user.operands[0])
        if found and found[2] in _SCALARS and int(found[1] or 1).bit_count() == 1:
            return offsets[user.values[1]], int(found[1] or 1) * _SCALARS[found[2]], found[0]
    elif (user.callee or "").startswith("llvm.memset") and user.values[0] in offsets:
        byte, size = map(integer_in, user.operands[1:3])
        if byte == 0 and size is not None:
            return offsets[user.values[0]], size, f"[{size} x i8] zeroinitializer"
    return None
