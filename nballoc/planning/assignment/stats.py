"""`BufferAssignmentStats`: how many allocations and bytes serve each purpose."""

from dataclasses import dataclass

from nballoc.planning.assignment.groups import columns
from nballoc.planning.assignment.overview import Overview
from nballoc.planning.events import most_live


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
