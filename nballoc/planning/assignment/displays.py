"""An assignment as a picture, with its allocations laid end to end."""

import heapq
import itertools
from collections.abc import Sequence
from typing import Any

from nballoc._numpy_handler import unhooked
from nballoc._units import format_bytes
from nballoc.display import markup, plots
from nballoc.display.style import counted
from nballoc.display.timeline import Placement, Timeline
from nballoc.display.timeline_html import timeline_html
from nballoc.kinds import BufferKind
from nballoc.planning.arrays import ints
from nballoc.planning.assignment.allocation import BufferAllocation
from nballoc.planning.assignment.groups import Group, columns
from nballoc.planning.events import live_bytes

_ROWS_LISTED = 8
_MOST_BORDERS = 30


def _kind_of(group: Group) -> int:
    is_output = group.is_live_out and group.root.kind == BufferKind.TEMP  # through an alias
    return BufferKind.LIVE_OUT if is_output else group.root.kind


def _timeline(allocations: Sequence[BufferAllocation]) -> Timeline:
    starts = [0, *itertools.accumulate(each.size for each in allocations)]
    groups = [group for each in allocations for group in each._groups]
    offset = ints([starts[each.index] + g.offset for each in allocations for g in each._groups])
    lower, upper, size = columns(groups)
    kind = ints([_kind_of(group) for group in groups])
    borders = starts[1:-1] if len(allocations) <= _MOST_BORDERS else []
    placement = Placement(
        lower, upper, offset, size, kind, lambda row: groups[row].root.name, starts[-1], borders
    )
    return Timeline(*live_bytes(lower, upper, size), placement)


@unhooked
def assignment_html(allocations: Sequence[BufferAllocation], buffer_count: int) -> str:
    timeline, total = _timeline(allocations), sum(each.size for each in allocations)
    figures = {
        "buffers": f"{buffer_count:,}",
        "allocations": f"{len(allocations):,}",
        "size": format_bytes(total),
        "lower bound": format_bytes(timeline.lower_bound),
        "fragmentation": format_bytes(total - timeline.lower_bound),
    }
    parts = [timeline_html(timeline)]
    if allocations:
        largest = heapq.nlargest(_ROWS_LISTED, allocations, key=lambda each: each.size)
        header = "allocation", "size", "color", "buffers", "holds"
        parts.append(markup.table(header, [_row(each) for each in largest]))
    if len(allocations) > _ROWS_LISTED:
        parts.append(markup.note(f"and {len(allocations) - _ROWS_LISTED:,} more, none larger"))
    return markup.card("BufferAssignment", "", figures, *parts)


def _row(each: BufferAllocation) -> list[str]:
    count = sum(len(group.members) for group in each._groups)
    return [str(each.index), format_bytes(each.size), str(each.color), f"{count:,}", each._roles()]


@unhooked
def plot_assignment(allocations: Sequence[BufferAllocation], buffer_count: int, ax: Any) -> Any:
    title = f"{counted(buffer_count, 'buffer')} in {counted(len(allocations), 'allocation')}"
    return plots.plot_timeline(_timeline(allocations), title, ax)
