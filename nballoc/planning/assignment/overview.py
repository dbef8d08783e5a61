"""An assignment as columns, so that its statistics, report and pictures need no Python loop."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nballoc.planning.arrays import Ints, ints
from nballoc.planning.assignment.allocation import BufferAllocation
from nballoc.planning.assignment.groups import Group, columns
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
