"""Recognise an array that only ever holds constants.

If each byte is written with one constant and never with anything else, then every read gives
that constant, or comes before the write. Such a read may give anything, the constant included.
"""

from typing import NamedTuple

from nballoc.optimizer.analysis.escape import Allocation
from nballoc.optimizer.ir.function import Function, Instruction
from nballoc.optimizer.ir.syntax import Operand, size_of, zeros

_LARGEST = 1 << 16


class Contents(NamedTuple):
    fields: list[Operand]  # with no gaps between them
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
    for offset, size, constant in [*sorted(set(pieces)), (nbytes, 0, zeros(0))]:
        if offset < end:
            return None
        fields += [zeros(offset - end), constant] if offset > end else [constant]
        end = offset + size
    return Contents(fields, writes) if writes else None


def _offsets(function: Function, allocation: Allocation) -> dict[str, int]:
    """The addresses that lie a known number of bytes into the array."""
    offsets: dict[str, int] = {}
    for value in allocation.trail.values:  # a value follows the one that it is computed from
        definition = function.definitions[value]
        assert definition is not None
        step = 0 if definition.opcode == "bitcast" else definition.constant_offset
        if definition in allocation.web.data:
            offsets[value] = 0
        elif step is not None and definition.uses[0] in offsets:
            offsets[value] = offsets[definition.uses[0]] + step
    return offsets


def _only_reads(user: Instruction, allocation: Allocation) -> bool:
    if user.callee.startswith(("llvm.memcpy", "llvm.memmove")):
        return user.values[0] not in allocation.trail.values
    return user.opcode in ("load", "icmp")


def _written_by(user: Instruction, offsets: dict[str, int]) -> tuple[int, int, Operand] | None:
    """The offset, size and value of a write, if all three are constants."""
    if user.opcode == "store" and user.values[1] in offsets:
        value = user.operands[0]
        if value.is_literal and (size := size_of(value.type)):
            return offsets[user.values[1]], size, value
    elif user.callee.startswith("llvm.memset") and user.values[0] in offsets:
        byte, size = (each.integer for each in user.operands[1:3])
        if byte == 0 and size is not None:
            return offsets[user.values[0]], size, zeros(size)
    return None
