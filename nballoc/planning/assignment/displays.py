"""An assignment as a picture, with its allocations laid end to end."""

from typing import Any

import numpy as np

from nballoc.compiler.numpy_handler import unhooked
from nballoc.display import markup, plots
from nballoc.display.style import counted
from nballoc.display.timeline import Placement, Timeline
from nballoc.display.timeline_html import timeline_html
from nballoc.planning.assignment.overview import Overview
from nballoc.planning.events import live_bytes
from nballoc.units import format_bytes

_ROWS_LISTED = 8
_MOST_BORDERS = 30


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
    (header, *rows), rest = overview.largest_allocations(_ROWS_LISTED)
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
