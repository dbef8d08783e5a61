"""An assignment in figures: as columns, and as allocations and bytes for each purpose.

With the columns, the statistics, the report and the pictures need no Python loop.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nballoc.planning.arrays import Ints, ints
from nballoc.planning.assignment.allocation import BufferAllocation
from nballoc.planning.assignment.groups import Group, columns
from nballoc.planning.events import most_live
from nballoc.units import format_bytes


class Overview(NamedTuple):
    """`allocation_size` has a row for each allocation, and the other arrays one for each group."""

    allocations: Sequence[BufferAllocation]
    allocation_size: Ints
    groups: list[Group]
    allocation: Ints
    lower: Ints
    upper: Ints
    size: Ints
    offset: Ints  # in its allocation
    kind: Ints
    member_count: Ints

    def largest_allocations(self, most: int) -> tuple[list[tuple[str, ...]], Ints]:
        """A table of them, header first, and the sizes of those that it leaves out."""
        listed, rest = largest(self.allocation_size, most)
        counts = np.bincount(self.allocation, self.member_count)
        rows: list[tuple[str, ...]] = [("index", "size", "color", "buffers", "holds")]
        for each in (self.allocations[index] for index in listed):
            size, count = format_bytes(each.size), f"{counts[each.index]:,.0f}"
            rows.append((str(each.index), size, str(each.color), count, each._roles()))
        return rows, rest


def make_overview(allocations: Sequence[BufferAllocation]) -> Overview:
    groups = [group for each in allocations for group in each._groups]
    return Overview(
        allocations,
        ints([each.size for each in allocations]),
        groups,
        np.repeat(np.arange(len(allocations)), ints([len(each._groups) for each in allocations])),
        *columns(groups),
        ints([group.offset for group in groups]),
        ints([group.kind for group in groups]),
        ints([len(group.members) for group in groups]),
    )


def largest(size: Ints, most: int) -> tuple[list[int], Ints]:
    """The rows of the `most` largest sizes, of which the first wins a tie; and the other sizes."""
    rows, left = [], size.copy()
    for _ in range(min(most, len(size))):
        rows.append(int(left.argmax()))
        left[rows[-1]] = -1
    return rows, np.delete(size, rows)


@dataclass(frozen=True, slots=True)
class BufferAssignmentStats:
    """An allocation counts under each role that it has, and once in the total.

    Fragmentation is the bytes allocated beyond the most that are live at once: for temporaries
    it is summed over their allocations, and for the total it is measured over all together.
    """

    parameter_allocation_count: int
    parameter_allocation_bytes: int
    constant_allocation_count: int
    constant_allocation_bytes: int
    maybe_live_out_allocation_count: int
    maybe_live_out_allocation_bytes: int
    preallocated_temp_allocation_count: int
    preallocated_temp_allocation_bytes: int
    preallocated_temp_fragmentation_bytes: int
    total_allocation_count: int
    total_allocation_bytes: int
    total_fragmentation_bytes: int


def count_stats(overview: Overview) -> BufferAssignmentStats:
    allocations = overview.allocations
    by_role = {
        "parameter": [each for each in allocations if each.is_entry_computation_parameter],
        "constant": [each for each in allocations if each.is_constant],
        "maybe_live_out": [each for each in allocations if each.maybe_live_out],
        "preallocated_temp": [each for each in allocations if each.is_preallocated_temp_buffer],
        "total": allocations,
    }
    counts = {}
    for role, chosen in by_role.items():
        counts[f"{role}_allocation_count"] = len(chosen)
        counts[f"{role}_allocation_bytes"] = sum(each.size for each in chosen)
    packed = [each for each in by_role["preallocated_temp"] if each.is_reusable]
    wasted = sum(each.size - most_live(*columns(each._groups)) for each in packed)
    peak = most_live(overview.lower, overview.upper, overview.size)
    return BufferAssignmentStats(
        **counts,
        preallocated_temp_fragmentation_bytes=wasted,
        total_fragmentation_bytes=counts["total_allocation_bytes"] - peak,
    )
