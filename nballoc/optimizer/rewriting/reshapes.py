"""Keep an array that is reshaped in registers.

Numba passes its helper the addresses of fields in the array's description. That forces the whole
description into memory, where the analysis cannot follow the array. So the helper gets copies.
"""

from nballoc.optimizer.analysis.runtime import RESHAPE
from nballoc.optimizer.ir.builder import Builder
from nballoc.optimizer.ir.function import Function, Instruction
from nballoc.optimizer.ir.syntax import INT, WORD, Operand, word

_NEW_STRIDES = 5  # the one argument that the helper writes to


def isolate_reshapes(function: Function) -> None:
    for call in (each for each in function.calls if each.callee == RESHAPE and each.name):
        old, new = call.operands[0].integer, call.operands[3].integer
        if (old, new) == (0, 1):
            _one_item(call)
        elif old is not None and new is not None:
            for position, length in ((1, old), (2, old), (4, new), (_NEW_STRIDES, new)):
                _pass_copy(call, position, length)
            call.forget_tail()


def _one_item(call: Instruction) -> None:
    """Numba's `min` and `max` do this. It succeeds if the new extent is 1."""
    builder, (shape, strides, itemsize) = Builder.before(call), call.operands[4:7]
    builder.store(itemsize, strides)
    call.become(builder.cast("zext", builder.equal(builder.load(WORD, shape), word(1)), INT))


def _pass_copy(call: Instruction, position: int, length: int) -> None:
    entry, field = Builder.at_entry(call.block.function), call.operands[position]
    copy = entry.as_pointer_to(WORD, entry.reserve(8 * max(length, 1), 8))
    call.set_argument(position, copy)
    if position == _NEW_STRIDES:
        _copy_words(Builder.after(call), copy, field, length)
    else:
        _copy_words(Builder.before(call), field, copy, length)


def _copy_words(builder: Builder, source: Operand, target: Operand, length: int) -> None:
    for offset in map(word, range(0, 8 * length, 8)):
        value = builder.load(WORD, builder.offset(source, offset))
        builder.store(value, builder.offset(target, offset))
