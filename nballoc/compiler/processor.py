"""What compiled code reads from the processor: which thread it is on, and the time."""

import platform
import sys
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from nballoc.compiler.llvm import POINTER, WORD, call, lowered

_MACHINE = platform.machine() if sys.platform == "linux" else "other"
_THREAD_SYMBOL, _FS = "nballoc.thread", 257  # LLVM's number for the segment's address space
HAS_CYCLE_COUNTER = platform.machine() == "x86_64"  # elsewhere it may need privileges


@intrinsic
def thread_identity(_: Any) -> Any:
    """A number, never 0, that no other living thread has."""

    def emit(builder: Any) -> Any:
        if _MACHINE == "x86_64":
            return _read_thread_segment(builder)
        name = "llvm.thread.pointer" if _MACHINE == "aarch64" else "pthread_self"
        return builder.ptrtoint(call(builder, name, POINTER), WORD)

    return lowered(types.int64(), emit)


def _read_thread_segment(builder: Any) -> Any:
    """The word at %fs:0, which is what `llvm.thread.pointer` reads.

    LLVM moves that call out of a loop only if every round makes it, and a constant always. A
    symbol cannot have the address 0, so this one stands a word lower.
    """
    words = builder.module.globals.get(_THREAD_SYMBOL)
    if words is None:
        words = ir.GlobalVariable(builder.module, ir.ArrayType(WORD, 2), _THREAD_SYMBOL, _FS)
        words.global_constant, words.align = True, 8
    return builder.load(builder.gep(words, [WORD(0), WORD(1)]), align=8)


binding.add_symbol(_THREAD_SYMBOL, 2**64 - 8)


@intrinsic
def cycles(_: Any) -> Any:
    """The processor's time-stamp counter."""
    return lowered(types.int64(), lambda builder: call(builder, "llvm.readcyclecounter", WORD))
