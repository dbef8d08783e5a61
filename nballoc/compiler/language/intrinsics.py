"""Integer operations and branch hints that Python has no words for."""

from typing import Annotated, Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nballoc.compiler.language.llvm import WORD, call, lowered

SCRAMBLE = 0x2545F4914F6CDD1D  # an odd multiplier that spreads the bits of a small number

Pair = Annotated[tuple[int, int], types.UniTuple(types.int64, 2)]


@intrinsic
def index(_: Any, value: Any) -> Any:
    """The low 32 bits, unsigned: indexing with them needs no test for a negative index."""
    return lowered(types.uint32(types.uint32), lambda builder, value: value)


@intrinsic
def below(_: Any, value: Any, bound: Any) -> Any:
    """`0 <= value < bound` in one comparison, for a bound that is not negative."""
    signature = types.boolean(types.int64, types.int64)
    return lowered(signature, lambda builder, *both: builder.icmp_unsigned("<", *both))


@intrinsic
def highest_bit(_: Any, word: Any) -> Any:
    def emit(builder: Any, word: Any) -> Any:
        return builder.xor(builder.ctlz(word, cgutils.true_bit), WORD(63))

    return lowered(types.int64(types.int64), emit)


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    return lowered(types.int64(types.int64), lambda b, word: b.cttz(word, cgutils.true_bit))


@intrinsic
def bit_count(_: Any, word: Any) -> Any:
    return lowered(types.int64(types.int64), lambda builder, word: builder.ctpop(word))


def _expecting(expected: bool) -> Any:
    def emit(builder: Any, condition: Any) -> Any:
        return call(builder, "llvm.expect.i1", condition.type, condition, condition.type(expected))

    @intrinsic
    def hint(_: Any, condition: Any) -> Any:
        return lowered(types.boolean(types.boolean), emit)

    return hint


likely, unlikely = _expecting(True), _expecting(False)
