"""What lowering tells the analysis, through the LLVM code itself.

A marker is a call of a function that is never defined. It survives inlining and the disk cache,
and the rewriting removes it. The debug location of every instruction has the user's line, and
in place of a column the kind of the statement.
"""

import enum

NOTE = "nballoc.note"  # (reason, bytes): a site that has no allocation in this function
OVERLAP = "nballoc.overlap"  # (answer, address, other address) -> answer
TILE = "nballoc.tile"  # () -> the address of the words that all fused reductions share
TILE_LENGTH = "nballoc.tile_length"  # () -> how many they are
LINE_WORD = "nballoc.line_word"  # (line) -> the line before: a twin notes the one that it runs
SOURCE_SUFFIX = ".source"  # of a function's copy from before the rewriting, for its callers


class Statement(enum.IntEnum):
    OTHER = 0
    YIELD = 1
    RAISE = 2
    SET_FIELD = 3
    CONTAINER = 4
    PRANGE = 5
    OBJECT_MODE = 6
