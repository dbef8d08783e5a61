"""An assignment as text for people."""

import heapq
from collections.abc import Sequence

from nballoc._units import format_bytes
from nballoc.planning.assignment.allocation import BufferAllocation
from nballoc.planning.assignment.groups import Group, peak_of
from nballoc.planning.assignment.stats import BufferAssignmentStats

_ROWS_LISTED = 10
_ROLES = {
    "parameter": "parameters",
    "constant": "constants",
    "maybe_live_out": "live-out",
    "preallocated_temp": "temporaries",
    "total": "total",
}


def write_report(
    allocations: Sequence[BufferAllocation], external: Sequence[Group], stats: BufferAssignmentStats
) -> str:
    sections = [_totals(stats, external)]
    if allocations:
        sections += [_largest_allocations(allocations), _largest_at_peak(allocations)]
    return "\n\n".join("\n".join(lines) for lines in sections)


def _totals(stats: BufferAssignmentStats, external: Sequence[Group]) -> list[str]:
    rows = [("role", "allocations", "size", "fragmentation")]
    for role, label in _ROLES.items():
        count = getattr(stats, f"{role}_allocation_count")
        size = format_bytes(getattr(stats, f"{role}_allocation_bytes"))
        wasted = getattr(stats, f"{role}_fragmentation_bytes", None)
        rows.append((label, f"{count:,}", size, "" if wasted is None else format_bytes(wasted)))
    lines = ["Buffer assignment:", *_table(rows, "<>>>")]
    if external:
        size = format_bytes(sum(group.root.size for group in external))
        lines.append(f"  Not counted: {len(external):,} constant(s) of {size}, left to the caller.")
    return lines


def _largest_allocations(allocations: Sequence[BufferAllocation]) -> list[str]:
    rows = [("index", "size", "color", "buffers", "holds")]
    for each in heapq.nlargest(_ROWS_LISTED, allocations, key=lambda each: each.size):
        size, count = format_bytes(each.size), len(each.assigned_buffers)
        rows.append((str(each.index), size, str(each.color), f"{count:,}", each._roles()))
    rest = _rest([each.size for each in allocations])
    return ["Largest allocations:", *_table(rows, ">>>><"), *rest]


def _largest_at_peak(allocations: Sequence[BufferAllocation]) -> list[str]:
    index_of = {group: each.index for each in allocations for group in each._groups}
    time, peak = peak_of(list(index_of))
    live = [group for group in index_of if group.lower <= time < group.upper]
    rows = [("size", "allocation", "offset", "live", "buffer")]
    for group in heapq.nlargest(_ROWS_LISTED, live, key=lambda group: group.root.size):
        size, life = format_bytes(group.root.size), f"[{group.lower}, {group.upper})"
        rows.append((size, str(index_of[group]), str(group.offset), life, _describe(group)))
    title = f"Largest buffers at the peak ({format_bytes(peak)} live at time {time}):"
    return [title, *_table(rows, ">>><<"), *_rest([group.root.size for group in live])]


def _describe(group: Group) -> str:
    root = group.root
    text = root.name if root.name.isprintable() else repr(root.name)
    if root._layout is not None:
        text += f": {root.dtype}{list(root.shape)}"
    return text + (f", {len(group.members) - 1:,} alias(es)" if len(group.members) > 1 else "")


def _rest(sizes: list[int]) -> list[str]:
    unlisted = sorted(sizes, reverse=True)[_ROWS_LISTED:]
    return [f"  and {len(unlisted):,} more, of {format_bytes(sum(unlisted))}"] if unlisted else []


def _table(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    line = "".join(f"  {{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    return [line.format(*row).rstrip() for row in rows]
