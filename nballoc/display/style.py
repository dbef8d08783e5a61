"""The colours, words and tick marks that the HTML and the plots share."""

from typing import Any, NamedTuple

import numpy as np

from nballoc.kinds import BufferKind

Array = np.ndarray[Any, Any]


class Paint(NamedTuple):
    """Every fill is translucent, so that it suits a light page and a dark one."""

    label: str
    color: str
    opacity: float = 0.85


# A role is what a run of bytes is for: the value of a `BufferKind`, or one of these two.
CACHED, GAP = len(BufferKind), len(BufferKind) + 1
PAINTS = (
    Paint("temp", "#3d8fd9"),
    Paint("parameter", "#e69f00"),
    Paint("constant", "#12a579"),
    Paint("live-out", "#cc6fb0"),
    Paint("thread-local", "#8465e0"),
    Paint("cached", "#888888", 0.65),
    Paint("gap", "#888888", 0.14),
)
BOUND_COLOR = "#e8503a"


def printable(name: str, longest: int = 60) -> str:
    """A user's name on one short line."""
    text = name[: longest + 1]
    text = text if text.isprintable() else repr(text)
    return text if len(text) <= longest else text[: longest - 1] + "…"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def byte_ticks(low: float, high: float) -> range:
    """At most seven multiples of a power of two, from `low` to `high`."""
    step = 1 << (int(high - low) // 6).bit_length()
    return range(-(-max(int(low), 0) // step) * step, int(high) + 1, step)
