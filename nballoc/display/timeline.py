"""Buffers over time, reduced to what a picture has room for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nballoc.display.style import PAINTS, Array, printable
from nballoc.units import format_bytes

_HEADROOM = 1.06
_SHADES = 15
_FAINTEST = 3  # so that a lone small buffer still shows
_NOISE = 1e-7  # of a pixel; what rounding leaves where nothing is


class Placement(NamedTuple):
    """A rectangle for each buffer: its live range by its bytes."""

    lower: Array
    upper: Array
    offset: Array
    size: Array
    kind: Array
    name_of: Callable[[int], str]
    peak: int
    borders: Sequence[int] = ()  # the offsets at which one allocation ends and the next starts

    def details(self, row: int) -> str:
        return (
            f"{format_bytes(int(self.size[row]))} at offset {self.offset[row]:,}, "
            f"live [{self.lower[row]}, {self.upper[row]})"
        )

    def name(self, row: int) -> str:
        return printable(self.name_of(row))


@dataclass(frozen=True)
class Timeline:
    """`live[i]` bytes are live from `times[i]` on. With a placement, they also have offsets."""

    times: Array
    live: Array
    placement: Placement | None = None

    @property
    def lower_bound(self) -> int:
        return int(self.live.max(initial=0))

    @property
    def start(self) -> int:
        return int(self.times[0]) if len(self.times) else 0

    @property
    def duration(self) -> int:
        return max(int(self.times[-1]) - self.start, 1) if len(self.times) else 1

    @property
    def ceiling(self) -> float:
        """The bytes at the top of the picture."""
        return max(self.lower_bound, self.placement.peak if self.placement else 0, 1) * _HEADROOM

    def elapsed(self, times: Array) -> Array:
        """Floats since `start`. Subtracting first keeps times near 2**63 apart."""
        return (times - self.start).view(np.uint64).astype(np.float64)

    def steps(self, most: int) -> tuple[Array, Array]:
        """The elapsed time and height of at most `most` steps. A merged step keeps its maximum."""
        times = self.elapsed(self.times)
        if len(times) <= most:
            return times, self.live
        edges = np.linspace(0, times[-1], most)
        first = np.searchsorted(times, edges, "right") - 1
        last = np.searchsorted(times, edges[1:], "left") - 1
        highest = np.maximum.reduceat(self.live, first)
        highest[:-1] = np.maximum(highest[:-1], self.live[last])
        return edges, highest


def split_by_area(placement: Placement, most: int) -> tuple[Array, Array]:
    """The rows of the `most` largest rectangles, and of the others that have any area."""
    area = placement.size * (placement.upper - placement.lower).view(np.uint64).astype(np.float64)
    rows = np.flatnonzero(area)
    if len(rows) <= most:
        return rows, rows[:0]
    is_large = np.zeros(len(rows), bool)
    is_large[np.argpartition(area[rows], -most)[-most:]] = True
    return rows[is_large], rows[~is_large]


def shade_colors() -> Array:
    """The RGBA bytes of each value that `shade` gives."""
    return np.array(
        [
            [*bytes.fromhex(paint.color[1:]), round(255 * paint.opacity * level / _SHADES)]
            for paint in PAINTS
            for level in range(_SHADES + 1)
        ],
        np.uint8,
    )


def shade(timeline: Timeline, placement: Placement, rows: Array, width: int, height: int) -> Array:
    """An image of these rows, top line first: each pixel's main kind, and how full it is."""
    cover = np.zeros((len(PAINTS), height, width))
    kinds = placement.kind[rows]
    across, up = width / timeline.duration, height / timeline.ceiling
    for kind in np.flatnonzero(np.bincount(kinds)):
        chosen = rows[kinds == kind]
        left = timeline.elapsed(placement.lower[chosen]) * across
        right = timeline.elapsed(placement.upper[chosen]) * across
        bottom = placement.offset[chosen] * up
        top = bottom + placement.size[chosen] * up
        cover[kind] = _coverage(left, right, bottom, top, width, height)
    total = cover.sum(axis=0)
    level = np.clip(np.rint(total * _SHADES), _FAINTEST, _SHADES) * (total > _NOISE)
    return ((cover.argmax(axis=0) * (_SHADES + 1) + level) * (level > 0)).astype(np.uint8)[::-1]


def _coverage(left: Array, right: Array, bottom: Array, top: Array, wide: int, high: int) -> Array:
    """The area that rectangles cover in each pixel, in O(rectangles + pixels).

    Each corner is shared among four pixels of a table of differences, which is then summed.
    """
    stride = wide + 2
    change = np.zeros(stride * (high + 2))
    columns = [(sign, x.astype(np.intp), x - np.floor(x)) for sign, x in ((1, left), (-1, right))]
    for y_sign, y in ((1, bottom), (-1, top)):
        line, dy = y.astype(np.intp) * stride, y - np.floor(y)
        for x_sign, column, dx in columns:
            pixel = line + column
            n, sx, sy, sxy = (np.bincount(pixel, w, len(change)) for w in (None, dx, dy, dx * dy))
            parts = {0: n - sx - sy + sxy, 1: sx - sxy, stride: sy - sxy, stride + 1: sxy}
            for shift, part in parts.items():
                change[shift:] += x_sign * y_sign * part[: len(change) - shift]
    return change.reshape(-1, stride).cumsum(axis=0).cumsum(axis=1)[:high, :wide]
