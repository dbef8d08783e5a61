"""A timeline as inline SVG."""

from collections.abc import Iterator

import numpy as np

from nballoc.display import markup, png
from nballoc.display.style import BOUND_COLOR, PAINTS, Array, byte_ticks, counted
from nballoc.display.timeline import Placement, Timeline, shade, shade_colors, split_by_area
from nballoc.units import format_bytes

_LEFT, _HIGH = 66, 220
_WIDE = markup.WIDTH - _LEFT
_MOST_BOXES = 300  # at worst 500 bytes each, most of them in a name that needs escaping
_BOXES_OVER_SHADING = 120
_PIXELS = 460, 150  # even as noise, under 95 KB of base64
_STEPS = 350
_THINNEST = 0.6


def timeline_html(timeline: Timeline) -> str:
    if not timeline.lower_bound:
        return markup.note("No bytes are ever live.")
    placement, caption, legend = timeline.placement, "Live bytes over time.", ""
    if placement is None:
        shapes = list(_live_bytes(timeline))
    else:
        most = _MOST_BOXES if len(placement.size) <= _MOST_BOXES else _BOXES_OVER_SHADING
        large, small = split_by_area(placement, most)
        shapes = [*_shading(timeline, placement, small)]
        shapes += _boxes(timeline, placement, large, edge_opacity=0.15 if len(small) else 0.55)
        shapes += [_level(timeline, each, 'stroke="currentColor"') for each in placement.borders]
        caption = "Each buffer's bytes over its live range."
        if len(small):
            caption += f" Shading stands for the {counted(len(small), 'smallest buffer')}."
        if placement.kind.any():
            legend = markup.legend(dict.fromkeys(np.unique(placement.kind).tolist(), ""))
    dashes = f'stroke="{BOUND_COLOR}" stroke-width="1.5" stroke-dasharray="6 3"'
    shapes += [_level(timeline, timeline.lower_bound, dashes), *_axes(timeline)]
    caption += f" The dashed line is the lower bound, {format_bytes(timeline.lower_bound)}."
    return markup.svg(_HIGH + 18, "buffers over time", shapes) + legend + markup.note(caption)


def _y(timeline: Timeline, nbytes: float) -> float:
    return _HIGH * (1 - nbytes / timeline.ceiling)


def _level(timeline: Timeline, nbytes: int, stroke: str) -> str:
    return f'<path d="M{_LEFT} {_y(timeline, nbytes):.1f}h{_WIDE}" fill="none" {stroke}/>'


def _axes(timeline: Timeline) -> Iterator[str]:
    yield f'<path d="M{_LEFT} 0v{_HIGH}h{_WIDE}" fill="none" stroke="currentColor" opacity=".5"/>'
    for tick in byte_ticks(0, timeline.ceiling):
        yield markup.text(_LEFT - 6, max(_y(timeline, tick) + 4, 9), format_bytes(tick))
    yield markup.text(_LEFT, _HIGH + 14, f"{timeline.start:,}", "start")
    yield markup.text(_LEFT + _WIDE / 2, _HIGH + 14, "time", "middle")
    yield markup.text(_LEFT + _WIDE, _HIGH + 14, f"{timeline.start + timeline.duration:,}")


def _live_bytes(timeline: Timeline) -> Iterator[str]:
    times, live = timeline.steps(_STEPS)
    edges = (_LEFT + times * (_WIDE / timeline.duration)).tolist()
    prefix = "up to " * (len(times) < len(timeline.times))
    path, hovers = f"M{_LEFT} {_HIGH}", []
    for step, nbytes in enumerate(live[:-1].tolist()):
        left, right = edges[step : step + 2]
        path += f"V{_y(timeline, nbytes):.1f}H{right:.1f}"
        hover = f"time {timeline.start + int(times[step]):,}: {prefix}{format_bytes(nbytes)} live"
        hovers.append(markup.box(left, 0, right - left, _HIGH, hover))
    yield markup.painted(0, [f'<path d="{path}V{_HIGH}z"/>'])
    yield f'<g fill-opacity="0">{"".join(hovers)}</g>'


def _shading(timeline: Timeline, placement: Placement, rows: Array) -> Iterator[str]:
    if len(rows):
        url = png.data_url(shade(timeline, placement, rows, *_PIXELS), shade_colors())
        yield (
            f'<image x="{_LEFT}" width="{_WIDE}" height="{_HIGH}" preserveAspectRatio="none" '
            f'href="{url}"/>'
        )


def _boxes(
    timeline: Timeline, placement: Placement, rows: Array, edge_opacity: float
) -> Iterator[str]:
    across, up = _WIDE / timeline.duration, _HIGH / timeline.ceiling
    yield f'<g stroke="currentColor" stroke-opacity="{edge_opacity}" stroke-width=".5">'
    for kind in range(len(PAINTS)):
        chosen, boxes = rows[placement.kind[rows] == kind], []
        lefts = timeline.elapsed(placement.lower[chosen]) * across
        widths = timeline.elapsed(placement.upper[chosen]) * across - lefts
        for row, left, width in zip(chosen.tolist(), lefts, widths, strict=True):
            height = max(placement.size[row] * up, _THINNEST)
            top = _y(timeline, placement.offset[row]) - height
            hover = f"{placement.name(row)}: {placement.details(row)}"
            boxes.append(markup.box(_LEFT + left, top, max(width, _THINNEST), height, hover))
        if boxes:
            yield markup.painted(kind, boxes)
    yield "</g>"
