"""An assignment for people: as text, and as a picture with its allocations laid end to end."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nballoc.compiler.runtime.numpy_handler import unhooked
from nballoc.display import markup, plots
from nballoc.display.style import counted
from nballoc.display.timeline import Placement, Timeline
from nballoc.display.timeline_html import timeline_html
from nballoc.planning.arrays import Ints
from nballoc.planning.assignment.groups import Group
from nballoc.planning.assignment.stats import BufferAssignmentStats, Overview, largest
from nballoc.planning.events import live_bytes
from nballoc.units import format_bytes

_ROWS_LISTED = 10
_ROLES = {
    "parameter": "parameters",
    "constant": "constants",
    "maybe_live_out": "live-out",
    "preallocated_temp": "temporaries",
    "total": "total",
}
_ROWS_IN_HTML = 8
_MOST_BORDERS = 30


def write_report(
    overview: Overview, external: Sequence[Group], stats: BufferAssignmentStats
) -> str:
    sections = [_totals(stats, external)]
    if overview.allocations:
        rows, rest = overview.largest_allocations(_ROWS_LISTED)
        sections.append(["Largest allocations:", *_table(rows, ">>>><"), *_rest(rest)])
        sections.append(_largest_at_peak(overview))
    return "\n\n".join("\n".join(lines) for lines in sections)


def _totals(stats: BufferAssignmentStats, external: Sequence[Group]) -> list[str]:
    rows = [("role", "allocations", "size", "fragmentation")]
    for role, label in _ROLES.items():
        count = f"{getattr(stats, f'{role}_allocation_count'):,}"
        size = format_bytes(getattr(stats, f"{role}_allocation_bytes"))
        wasted = getattr(stats, f"{role}_fragmentation_bytes", None)
        rows.append((label, count, size, "" if wasted is None else format_bytes(wasted)))
    lines = ["Buffer assignment:", *_table(rows, "<>>>")]
    if external:
        count = counted(len(external), "constant")
        size = format_bytes(sum(group.root.size for group in external))
        lines.append(f"  Not counted: {count} of {size}, left to the caller.")
    return lines


def _largest_at_peak(overview: Overview) -> list[str]:
    times, live = live_bytes(overview.lower, overview.upper, overview.size)
    time, peak = int(times[live.argmax()]), int(live.max())
    at_peak = np.flatnonzero((overview.lower <= time) & (time < overview.upper))
    listed, rest = largest(overview.size[at_peak], _ROWS_LISTED)
    rows = [("size", "allocation", "offset", "live", "buffer")]
    for row in at_peak[listed]:
        group, index = overview.groups[row], overview.allocation[row]
        size, life = format_bytes(group.root.size), f"[{group.lower}, {group.upper})"
        rows.append((size, str(index), str(group.offset), life, _describe(group)))
    title = f"Largest buffers at the peak ({format_bytes(peak)} live at time {time}):"
    return [title, *_table(rows, ">>><<"), *_rest(rest)]


def _describe(group: Group) -> str:
    root = group.root
    text = root.name if root.name.isprintable() else repr(root.name)
    if root._layout is not None:
        text += f": {root.dtype}{list(root.shape)}"
    return text + (f", under {len(group.members):,} names" if len(group.members) > 1 else "")


def _rest(sizes: Ints) -> list[str]:
    return [f"  and {len(sizes):,} more, of {format_bytes(int(sizes.sum()))}"] if len(sizes) else []


def _table(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    line = "".join(f"  {{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    return [line.format(*row).rstrip() for row in rows]


def _timeline(overview: Overview) -> Timeline:
    def name_of(row: int) -> str:
        return overview.groups[row].root.name

    starts = np.append(0, np.cumsum(overview.allocation_size))
    lower, upper, size = overview.lower, overview.upper, overview.size
    offset, total = starts[overview.allocation] + overview.offset, int(starts[-1])
    borders = starts[1:-1].tolist() if len(overview.allocations) <= _MOST_BORDERS else []
    placement = Placement(lower, upper, offset, size, overview.kind, name_of, total, borders)
    return Timeline(*live_bytes(lower, upper, size), placement)


@unhooked
def assignment_html(overview: Overview, buffer_count: int) -> str:
    timeline, total = _timeline(overview), int(overview.allocation_size.sum())
    figures = {
        "buffers": f"{buffer_count:,}",
        "allocations": f"{len(overview.allocations):,}",
        "size": format_bytes(total),
        "lower bound": format_bytes(timeline.lower_bound),
        "fragmentation": format_bytes(total - timeline.lower_bound),
    }
    parts = [timeline_html(timeline)]
    (header, *rows), rest = overview.largest_allocations(_ROWS_IN_HTML)
    if rows:
        parts.append(markup.table(header, rows))
    if len(rest):
        parts.append(markup.note(f"and {len(rest):,} more, none larger"))
    return markup.card("BufferAssignment", "", figures, *parts)


@unhooked
def plot_assignment(overview: Overview, buffer_count: int, ax: Any) -> Any:
    allocations = counted(len(overview.allocations), "allocation")
    title = f"{counted(buffer_count, 'buffer')} in {allocations}"
    return plots.plot_timeline(_timeline(overview), title, ax)
