"""Memory maps and timelines in Matplotlib, which is imported on first use."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from nballoc._extras import import_extra
from nballoc._files import replacing, require_folder_of
from nballoc.display.memory_map import LANES, MemoryMap
from nballoc.display.style import BOUND_COLOR, CACHED, GAP, PAINTS, Array, byte_ticks, printable
from nballoc.display.timeline import Placement, Timeline, shade, shade_colors, split_by_area
from nballoc.units import format_bytes

_TIMELINE_INCHES, _MAP_INCHES = (9, 4.5), (9, 3)
_MOST_BOXES = 3000
_MOST_NAMES = 60
_PIXELS = 900, 400
_STEPS = 2000
_LANE = 0.86  # of the distance between lanes
_EXACT_TIMES = 2**48  # an axis of floats cannot tell later times apart


def _pyplot() -> Any:
    return import_extra("matplotlib.pyplot", extra="plot")


def _axes(ax: Any, title: str, inches: tuple[float, float]) -> Any:
    pyplot = _pyplot()
    if ax is None:
        ax = pyplot.subplots(figsize=inches, layout="constrained")[1]
    elif not isinstance(ax, pyplot.Axes):
        raise TypeError(f"ax must be a Matplotlib Axes, not {type(ax).__name__}")
    ax.set_title(title, parse_math=False, usetex=False, fontsize="medium")
    return ax


def plot_saver(path: str) -> Callable[[Callable[[Any], Any]], None]:
    """Check now that a plot can go to `path`. The result takes a `plot` method and saves it."""
    figure = _pyplot().Figure(figsize=_TIMELINE_INCHES, layout="constrained")
    form, known = Path(path).suffix[1:].lower(), figure.canvas.get_supported_filetypes()
    if form not in known:
        raise ValueError(f"{path}: a plot's name must end in one of .{', .'.join(sorted(known))}")
    require_folder_of(path)

    def save(plot: Callable[[Any], Any]) -> None:
        plot(figure.add_subplot())
        with replacing(path) as stream:
            figure.savefig(stream, format=form, dpi=130)

    return save


def _add_boxes(ax: Any, role: int, sides: Array, **style: Any) -> None:
    """Each row of `sides` is the left, right, bottom and top of a rectangle."""
    paint = PAINTS[role]
    corners = sides[:, [[0, 2], [1, 2], [1, 3], [0, 3]]]
    boxes = _pyplot().matplotlib.collections.PolyCollection
    ax.add_collection(boxes(corners, facecolors=[(paint.color, paint.opacity)], **style), False)


def _swatch(role: int, label: str) -> Any:
    paint = PAINTS[role]
    return _pyplot().Rectangle((0, 0), 1, 1, facecolor=(paint.color, paint.opacity), label=label)


def _legend(ax: Any, handles: list[Any]) -> None:
    """Below the axis and its label, where it hides nothing."""
    if handles:
        place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 4.2}
        ax.legend(handles=handles, ncols=4, frameon=False, fontsize="small", **place)


def _count_in_bytes(ax: Any, axis: str) -> None:
    """Round byte counts as ticks, also after zooming."""
    ruler = getattr(ax, f"{axis}axis")

    def retick(_: Any) -> None:
        ticks = byte_ticks(*sorted(ruler.get_view_interval()))
        ruler.set_major_locator(_pyplot().FixedLocator([float(tick) for tick in ticks]))

    ruler.set_major_formatter(lambda nbytes, _: format_bytes(nbytes))
    ax.callbacks.connect(f"{axis}lim_changed", retick)
    retick(ax)


def plot_map(memory: MemoryMap | None, title: str, ax: Any) -> Any:
    """Lanes of addresses, read like lines of text. `None` stands for a closed allocator."""
    ax = _axes(ax, title, _MAP_INCHES)
    if memory is None or not memory.size:
        words = "Closed." if memory is None else memory.caption
        ax.text(0.5, 0.5, words, ha="center", va="center", transform=ax.transAxes)
        ax.set(xticks=[], yticks=[])
        return ax
    sides = defaultdict(list)
    for tile in memory.tiles:
        base, level = tile.lane * memory.lane_bytes, tile.lane + _LANE / 2
        left = tile.start - base
        right = max(tile.end - base, left + memory.lane_bytes / 1000)
        for role, share in tile.shares.items():
            sides[role].append((left, right, level, level - share * _LANE))
            level -= share * _LANE
    for role in sorted(sides, reverse=True):
        is_parted = not memory.cell_bytes and role not in (CACHED, GAP)
        boxes = np.array(sides[role], np.float64)
        is_wide = boxes[:, 1] - boxes[:, 0] > memory.lane_bytes / 200
        boxes[:, 1] -= is_parted * is_wide * memory.lane_bytes / 700
        _add_boxes(ax, role, boxes, linewidths=0, antialiaseds=not memory.cell_bytes)
    ax.set(xlim=(0, memory.lane_bytes), ylim=(LANES - 0.5, -0.5), ylabel="offset")
    ax.set_yticks(range(LANES), [format_bytes(n * memory.lane_bytes) for n in range(LANES)])
    ax.set_xlabel(f"Bytes past the lane's offset. {memory.caption}".strip(), fontsize="small")
    _count_in_bytes(ax, "x")
    totals = memory.totals.items()
    _legend(ax, [_swatch(r, f"{PAINTS[r].label} {format_bytes(n)}") for r, n in totals])
    return ax


def plot_timeline(timeline: Timeline, title: str, ax: Any) -> Any:
    """Live bytes over time or, given a placement, a rectangle for each buffer."""
    ax = _axes(ax, title, _TIMELINE_INCHES)
    is_shifted = abs(timeline.start) > _EXACT_TIMES
    start = 0.0 if is_shifted else float(timeline.start)
    is_in_use = len(ax.get_shared_y_axes().get_siblings(ax)) > 1 and not ax.get_autoscaley_on()
    top = max(timeline.ceiling, ax.get_ylim()[1] * is_in_use)  # keeps a neighbour in view
    ax.set(xlim=(start, start + timeline.duration), ylim=(0, top))
    ax.set_xlabel(f"time since {timeline.start}" if is_shifted else "time")
    ax.xaxis.set_major_locator(_pyplot().MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    _count_in_bytes(ax, "y")
    ink, bound, placement = ax.xaxis.label.get_color(), timeline.lower_bound, timeline.placement
    label = f"lower bound {format_bytes(bound)}"
    handles = [ax.axhline(bound, color=BOUND_COLOR, linestyle="--", label=label, zorder=4)]
    if placement is None:
        times, live = timeline.steps(_STEPS)
        color = PAINTS[0].color
        ax.fill_between(start + times, live, step="post", color=color, alpha=0.5, linewidth=0)
        handles += ax.step(start + times, live, where="post", color=color, lw=1, label="live bytes")
        ax.set_ylabel("live bytes")
    else:
        _draw_placement(ax, timeline, placement, start, ink)
        label = f"peak {format_bytes(placement.peak)}"
        handles.append(ax.axhline(placement.peak, color=ink, ls=":", lw=1, label=label))
        if placement.kind.any():
            handles += [_swatch(kind, PAINTS[kind].label) for kind in np.unique(placement.kind)]
        for border in placement.borders:
            ax.axhline(border, color=ink, linewidth=0.8)
        ax.set_ylabel("offset, allocations end to end" if placement.borders else "offset")
    _legend(ax, handles)
    return ax


def _draw_placement(
    ax: Any, timeline: Timeline, placement: Placement, start: float, ink: Any
) -> None:
    large, small = split_by_area(placement, _MOST_BOXES)
    if len(small):
        image = shade_colors()[shade(timeline, placement, small, *_PIXELS)]
        extent = start, start + timeline.duration, 0, timeline.ceiling
        ax.imshow(image, extent=extent, aspect="auto", origin="upper")
    left, right = (start + timeline.elapsed(t[large]) for t in (placement.lower, placement.upper))
    bottom = placement.offset[large]
    sides = np.stack([left, right, bottom, bottom + placement.size[large]], axis=1)
    kinds, stroke = placement.kind[large], 0.5 if len(large) < 500 else 0.15
    for kind in np.unique(kinds):
        _add_boxes(ax, kind, sides[kinds == kind], edgecolors=[(ink, 0.6)], linewidths=stroke)
    if len(large) <= _MOST_NAMES:
        for row, box in zip(large.tolist(), sides, strict=True):
            _write_name(ax, printable(placement.name(row), 24), *box)


def _write_name(ax: Any, name: str, left: float, right: float, bottom: float, top: float) -> None:
    """In the middle of its rectangle, if it fits there."""
    corners = ax.transData.transform([(left, bottom), (right, top)])
    width, height = (corners[1] - corners[0]) * 72 / ax.figure.dpi
    if width > 5.2 * len(name) and height > 9:
        style = {"ha": "center", "va": "center", "fontsize": 8, "clip_on": True}
        middle = (left + right) / 2, (bottom + top) / 2
        ax.text(*middle, name, parse_math=False, usetex=False, **style)
