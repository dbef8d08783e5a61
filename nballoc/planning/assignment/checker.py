"""Every rule of an assignment, checked against the buffers as the user gave them."""

from collections.abc import Sequence

from nballoc.kinds import BufferKind
from nballoc.planning.arrays import ints
from nballoc.planning.assignment.allocation import BufferAllocation
from nballoc.planning.assignment.buffer import Buffer
from nballoc.planning.assignment.groups import Group, columns, span
from nballoc.planning.events import find_overlap


def check_assignment(
    buffers: Sequence[Buffer], allocations: Sequence[BufferAllocation], external: Sequence[Group]
) -> None:
    """Raise `ValueError`, naming a rule that is broken. O(n log n)."""
    groups = [*external, *(group for each in allocations for group in each._groups)]
    placed = sorted(each.name for group in groups for each in group.members)
    if placed != sorted(each.name for each in buffers):
        raise ValueError("not every buffer has exactly one place")
    if any(group.root.kind != BufferKind.CONSTANT for group in external):
        raise ValueError("a buffer that is no constant has no allocation")
    start, end = span(buffers)
    for index, allocation in enumerate(allocations):
        faults = [
            "its index is not its position" if allocation.index != index else None,
            *(_misplaced(group, allocation, start, end) for group in allocation._groups),
            _wrongly_shared(allocation),
        ]
        for fault in filter(None, faults):
            raise ValueError(f"allocation {index}: {fault}")


def _misplaced(group: Group, allocation: BufferAllocation, start: int, end: int) -> str | None:
    root = group.root
    if group.offset < 0 or group.offset + root.size > allocation.size:
        return f"{root.name!r} lies outside it"
    if group.offset % group.alignment or allocation._alignment % group.alignment:
        return f"{root.name!r} is not aligned to {group.alignment}"
    if not group.is_temporary and root.size != allocation.size:
        return f"its size is not exactly that of {root.name!r}"
    for each in group.members:
        if each.color != allocation.color:
            return f"{each.name!r} has another colour"
        lower = start if group.is_given else each.lower
        upper = end if each.kind == BufferKind.LIVE_OUT else each.upper
        if lower < group.lower or upper > group.upper:
            return f"{each.name!r} does not keep its bytes for all its life"
    return None


def _wrongly_shared(allocation: BufferAllocation) -> str | None:
    groups = allocation._groups
    is_donated = allocation.is_entry_computation_parameter and allocation.maybe_live_out
    if groups[0].is_given and not (allocation.is_readonly or is_donated):
        return f"{groups[0].root.name!r} is not read-only"
    if len(groups) == 1:
        return None
    if allocation.is_readonly or not allocation.is_reusable:
        return f"{groups[1].root.name!r} is placed in a read-only or non-reusable allocation"
    for group in groups[1:]:
        if group.is_given or not group.is_reusable:
            return f"{group.root.name!r} has no allocation of its own"
    clash = find_overlap(*columns(groups), ints([group.offset for group in groups]))
    if clash is not None:
        first, second = (groups[row].root.name for row in clash)
        return f"{first!r} and {second!r} overlap while both are live"
    return None
