"""What compiled code can read from the processor's registers. `system/` picks what to use."""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from nballoc.compiler.language.llvm import POINTER, WORD, call, lowered

GS, FS = 256, 257  # LLVM's numbers for the address spaces of two segments of x86
_SEGMENT_SYMBOL = "nballoc.thread"


def segment_word(segment: int, offset: int) -> Any:
    """Make the function that reads a word of the thread's segment, which must never change.

    LLVM moves `llvm.thread.pointer` out of a loop only if every round calls it, and a constant
    always. A symbol cannot have the address 0, so this one stands a word lower.
    """

    def emit(builder: Any) -> Any:
        words = builder.module.globals.get(_SEGMENT_SYMBOL)
        if words is None:
            kind = ir.ArrayType(WORD, offset // 8 + 2)
            words = ir.GlobalVariable(builder.module, kind, _SEGMENT_SYMBOL, segment)
            words.global_constant, words.align = True, 8
        return builder.load(builder.gep(words, [WORD(0), WORD(offset // 8 + 1)]), align=8)

    @intrinsic
    def read(_: Any) -> Any:
        return lowered(types.int64(), emit)

    return read


binding.add_symbol(_SEGMENT_SYMBOL, 2**64 - 8)


@intrinsic
def thread_pointer(_: Any) -> Any:
    def emit(builder: Any) -> Any:
        return builder.ptrtoint(call(builder, "llvm.thread.pointer", POINTER), WORD)

    return lowered(types.int64(), emit)


@intrinsic
def cycles(_: Any) -> Any:
    """The processor's time-stamp counter."""
    return lowered(types.int64(), lambda builder: call(builder, "llvm.readcyclecounter", WORD))
