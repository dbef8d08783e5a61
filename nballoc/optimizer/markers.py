"""What lowering tells the analysis, through the LLVM code itself.

A marker is a call of a function that is never defined. It survives inlining and the disk cache,
and the rewriting removes it. The debug location of every instruction has the user's line, and
in place of a column a `Remark` on the statement.
"""

import enum
from typing import NamedTuple, Self

from nballoc.optimizer.reasons import WHYS, Why

NOTE = "nballoc.note"  # (reason, bytes): a site that has no allocation in this function
OVERLAP = "nballoc.overlap"  # (answer, address, other address) -> answer
TILE = "nballoc.tile"  # () -> the address of the words that all fused reductions share
TILE_LENGTH = "nballoc.tile_length"  # () -> how many they are
LINE_WORD = "nballoc.line_word"  # (line) -> the line before: a twin notes the one that it runs
RELEASE = "nballoc.release"  # (references...): drop these on the way out, as Numba would not
ROOM = "nballoc.room"  # (reference, address, holders, is optional) -> bytes that nobody else sees
LINEAR_ALGEBRA = "nballoc.linalg."  # begins the names that `linalg/kernels.py` describes
VERSIONS = "nballoc.versions."  # begins the name of a function that calls another's versions
SOURCE_SUFFIX = ".source"  # of a function's copy from before the rewriting, for its callers


class Statement(enum.IntEnum):
    OTHER = 0
    YIELD = 1
    RAISE = 2
    SET_FIELD = 3
    CONTAINER = 4
    PRANGE = 5
    OBJECT_MODE = 6


class Remark(NamedTuple):
    statement: Statement = Statement.OTHER
    why: Why = Why.NONE  # its array exists
    distance: int | None = None  # from its line to the one that is to blame

    @property
    def column(self) -> int:
        """LLVM keeps 16 bits."""
        distance = (
            self.distance + 1 if self.distance is not None and 0 <= self.distance < 255 else 0
        )
        return self.statement | (WHYS.index(self.why) << 3) | (distance << 8)

    @classmethod
    def in_column(cls, column: int) -> Self:
        distance = (column >> 8) - 1 if column >> 8 else None
        return cls(Statement(column & 7), WHYS[(column >> 3) & 31], distance)
