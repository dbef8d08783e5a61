"""What a buffer is for."""

import enum


class BufferKind(enum.IntEnum):
    """The role of a buffer or a piece. Parameters and constants are read-only."""

    TEMP = 0
    PARAMETER = 1
    CONSTANT = 2
    LIVE_OUT = 3
    THREAD_LOCAL = 4
