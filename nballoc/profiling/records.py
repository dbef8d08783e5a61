"""What a profile has counted."""

from dataclasses import dataclass
from typing import Any, NamedTuple


@dataclass(frozen=True)
class ProfileLine:
    """What one line has allocated. Bytes are the arrays' own, without headers or padding."""

    filename: str
    line: int
    function: str
    compiled: bool
    count: int
    nbytes: int
    peak_bytes: int
    """Its share of the moment at which the whole profile had its peak."""
    live_bytes: int
    """Still alive at the end."""
    objects: int = 0
    """The lists, sets, dicts, strings and instances that compiled code has put on the heap."""


class Reading(NamedTuple):
    lines: tuple[ProfileLine, ...]
    origins: dict[ProfileLine, list[Any]]  # of each line in compiled code
    callers: set[ProfileLine]  # Python lines that stand for the compiled code that they call
