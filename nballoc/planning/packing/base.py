"""What the packing kernels have in common.

Each runs for one slice of work and returns, with all its state in a struct. Between slices
Python looks at the clock, answers Ctrl-C, and grows arrays.
"""

from typing import NamedTuple

from nballoc.compiler.decorators import kernel
from nballoc.compiler.language.structs import Struct
from nballoc.planning.arrays import Ints, zeros
from nballoc.planning.packing.problem import Problem

INFINITY = 2**62
SLICE = 5_000_000  # elementary steps: some milliseconds
DONE, PAUSED, NEEDS_ROOM = range(3)


class Step(NamedTuple):
    """What a method yields after each slice of work."""

    work: int  # elementary steps, of about a nanosecond each
    offsets: Ints | None = None  # a plan, if it has just found one


class Packing(Struct):
    """The buffers of a `Problem`, and the offsets that they have been given so far."""

    count: int
    first: Ints
    end: Ints
    size: Ints
    alignment: Ints
    pin: Ints
    offset: Ints
    height: int  # log2 of the longest span
    work: int  # the elementary steps of this slice

    def __init__(self, problem: Problem, order: Ints | slice = slice(None)) -> None:
        super().__init__()
        for name in ("first", "end", "size", "alignment", "pin"):
            setattr(self, name, getattr(problem, name)[order])
        self.count, self.offset = len(self.size), zeros(len(self.size))
        self.height = int(problem.span.max()).bit_length() - 1


@kernel
def align(offset: int, alignment: int) -> int:
    """Round up. Most alignments are 1, which needs no division."""
    return offset if alignment == 1 else (offset + alignment - 1) // alignment * alignment
