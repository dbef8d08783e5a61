"""`assign_buffers`: decide which buffers share an allocation, and at what offsets."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable

from nballoc.activity import bus
from nballoc.activity.records import AutoClusteringActivity
from nballoc.kinds import BufferKind
from nballoc.planning.assignment.allocation import BufferAllocation
from nballoc.planning.assignment.assignment import BufferAssignment
from nballoc.planning.assignment.buffer import Buffer
from nballoc.planning.assignment.groups import Group, columns, make_groups, span
from nballoc.planning.assignment.reuse import Vacancy, fill_vacancies, match_parameters
from nballoc.planning.assignment.stats import make_overview
from nballoc.planning.lifetimes import Lifetimes
from nballoc.planning.planner import GREEDY_SECONDS, Clock, make_plan
from nballoc.units import as_alignment, check_timeout, require_type, round_up

_LEAST_GREEDY_SECONDS = 0.05  # for one colour of many, while there is any time left


def assign_buffers(
    buffers: Iterable[Buffer],
    *,
    alignment: int | str | Callable[[int], int] = 64,
    allow_input_output_aliasing: bool = False,
    allocate_buffers_for_constants: bool = False,
    colorer: Callable[[Buffer], int] | None = None,
    timeout: float = 1.0,
) -> BufferAssignment:
    """Give every buffer a place in an allocation.

    Args:
        alignment: a power of two, or a function from a colour to one.
        allow_input_output_aliasing: lets an output overwrite a dead parameter of its size.
        allocate_buffers_for_constants: gives each constant an allocation, which `bind` fills.
        colorer: a function from a buffer to its colour, in place of `Buffer.color`.
        timeout: the seconds that `plan` may search, for all colours together.
    """
    check_timeout(timeout)
    alignment_of = _alignment_function(alignment)
    coloured = tuple(_coloured(each, colorer) for each in buffers)
    groups = make_groups(coloured, alignment_of)
    start, end = span(coloured)

    parameters = [group for group in groups if group.parameter_number is not None]
    parameters.sort(key=lambda group: group.parameter_number or 0)
    constants = [group for group in groups if group.root.kind == BufferKind.CONSTANT]
    outputs = [g for g in groups if g.is_live_out and g.is_reusable and not g.is_given]
    donors = [g for g in parameters if g.is_reusable and not g.is_live_out]
    parameter_of = match_parameters(donors, outputs) if allow_input_output_aliasing else {}
    for group in set(parameters).difference(parameter_of.values()):
        group.upper = end

    # The groups in each allocation, under the one that comes first in it.
    contents = {group: [group] for group in parameters}
    if allocate_buffers_for_constants:
        contents |= {group: [group] for group in constants}
    for group in groups:
        if group in parameter_of:
            contents[parameter_of[group]].append(group)
        elif not (group.is_given or group.is_temporary):
            contents[group] = [group]

    vacancies = collections.defaultdict(list)
    for output in outputs:
        first = parameter_of.get(output, output)
        lower = start if first is output else first.upper
        vacancies[output.root.color].append(Vacancy(output, lower, contents[first]))
    by_color = collections.defaultdict(list)
    for group in groups:
        if group.is_temporary:
            by_color[group.root.color].append(group)
    rest = (fill_vacancies(vacancies[color], by_color[color]) for color in sorted(by_color))
    temporaries = [each for each in rest if each]
    _pack(temporaries, alignment_of, timeout)

    allocations = tuple(
        _allocation(index, tenants, allow_input_output_aliasing)
        for index, tenants in enumerate([*contents.values(), *temporaries])
    )
    external = () if allocate_buffers_for_constants else tuple(constants)
    if bus.LISTENERS:
        bus.announce(_clustering(allocations, len(coloured)))
    return BufferAssignment(allocations, coloured, external, make_overview(allocations))


def _clustering(allocations: tuple[BufferAllocation, ...], count: int) -> AutoClusteringActivity:
    names = (tuple(allocation.assigned_buffers) for allocation in allocations)
    clusters = tuple(cluster for cluster in names if len(cluster) > 1)
    clustered = sum(map(len, clusters))
    return AutoClusteringActivity(clusters, clustered, count - clustered)


def _alignment_function(alignment: int | str | Callable[[int], int]) -> Callable[[int], int]:
    if callable(alignment):
        return functools.cache(
            lambda color: as_alignment(alignment(color), f"the alignment of color {color}")
        )
    checked = as_alignment(alignment)
    return lambda color: checked


def _coloured(buffer: Buffer, colorer: Callable[[Buffer], int] | None) -> Buffer:
    require_type(buffer, Buffer, "buffers must be Buffer objects")
    return buffer if colorer is None else dataclasses.replace(buffer, color=colorer(buffer))


def _pack(colors: list[list[Group]], alignment_of: Callable[[int], int], timeout: float) -> None:
    """Plan each colour's temporaries. Small sets go first, and pass on the time that they leave."""
    colors = sorted((groups for groups in colors if len(groups) > 1), key=len)
    clock = Clock()
    deadline = clock.now() + timeout
    least = math.ulp(0) if timeout else 0  # to `plan`, 0 means the whole portfolio, however slow
    for done, groups in enumerate(colors):
        lower, upper, _ = columns(groups)
        # With the padding counted, the lower bound can be met, which ends the search early.
        unit = alignment_of(groups[0].root.color)
        size = [round_up(group.root.size, unit) for group in groups]
        lifetimes = Lifetimes(lower, upper, size, alignment=[group.alignment for group in groups])
        left, waiting = deadline - clock.now(), len(colors) - done
        greedy_left = left + GREEDY_SECONDS  # all colours share what one call of `plan` would get
        greedy = min(max(greedy_left / waiting, _LEAST_GREEDY_SECONDS), greedy_left, GREEDY_SECONDS)
        share = max(left / waiting, least)
        plan = make_plan(lifetimes, None, share, 0, greedy_seconds=greedy, clock=clock)
        for group, offset in zip(groups, plan.offsets.tolist(), strict=True):
            group.offset = offset


def _allocation(index: int, groups: list[Group], may_overwrite: bool) -> BufferAllocation:
    first = groups[0]
    is_overwritten = (
        may_overwrite
        and first.root.kind == BufferKind.PARAMETER
        and any(group.is_live_out for group in groups)
    )
    return BufferAllocation(
        index=index,
        size=max(group.offset + group.root.size for group in groups),
        color=first.root.color,
        is_readonly=first.is_given and not is_overwritten,
        _alignment=max(group.alignment for group in groups),
        _groups=tuple(groups),
    )
