"""Sharing the allocations of outputs: with dead parameters, and with earlier temporaries."""

import bisect
import collections
import operator
from collections.abc import Sequence

from nballoc.planning.assignment.groups import Group
from nballoc.units import round_up

_OUTPUTS_TRIED = 8  # for each temporary, so that the work for one does not grow with the rest
_LANES_TRIED = 8


def match_parameters(parameters: Sequence[Group], outputs: Sequence[Group]) -> dict[Group, Group]:
    """Give as many outputs as possible a dead parameter of their size and colour. O(n log n).

    A parameter that is dead for one output is dead for all later ones, so any choice is best.
    """
    waiting = collections.defaultdict(list)  # the first to die comes last
    for group in sorted(parameters, key=operator.attrgetter("upper"))[::-1]:
        waiting[group.root.color, group.root.size].append(group)
    parameter_of = {}
    for output in sorted(outputs, key=operator.attrgetter("lower")):
        candidates = waiting[output.root.color, output.root.size]
        if candidates and candidates[-1].upper <= output.lower:
            parameter_of[output] = candidates.pop()
    return parameter_of


class _Lane:
    """A range of bytes that holds one temporary at a time. The first one is the largest."""

    __slots__ = ("lowers", "offset", "uppers")

    def __init__(self, offset: int, first: Group) -> None:
        self.offset, self.lowers, self.uppers = offset, [first.lower], [first.upper]

    def try_place(self, group: Group) -> bool:
        at = bisect.bisect_right(self.uppers, group.lower)
        is_busy = at < len(self.lowers) and self.lowers[at] < group.upper
        if is_busy or self.offset % group.alignment:
            return False
        self.lowers.insert(at, group.lower)
        self.uppers.insert(at, group.upper)
        return True


class Vacancy:
    """An output's allocation during `[lower, upper)`, before the output is written.

    [ lane 0      | lane 1 | lane 2 |   unused   ]
    """

    __slots__ = ("_lanes", "_used", "lower", "size", "tenants", "upper")

    def __init__(self, output: Group, lower: int, tenants: list[Group]) -> None:
        self.lower, self.upper, self.size = lower, output.lower, output.root.size
        self.tenants = tenants
        self._lanes: list[_Lane] = []
        self._used = 0

    def try_place(self, group: Group) -> bool:
        """Place a group that dies in time and is no larger than any before, if there is room."""
        if group.lower < self.lower:
            return False
        for lane in self._lanes[-_LANES_TRIED:]:
            if lane.try_place(group):
                offset = lane.offset
                break
        else:
            offset = round_up(self._used, group.alignment)
            if offset + group.root.size > self.size:
                return False
            self._lanes.append(_Lane(offset, group))
            self._used = offset + group.root.size
        group.offset = offset
        self.tenants.append(group)
        return True


def fill_vacancies(vacancies: Sequence[Vacancy], temporaries: Sequence[Group]) -> list[Group]:
    """Move temporaries in, largest first, and return the rest. All are of one colour."""
    too_small = sorted(vacancies, key=operator.attrgetter("size"))
    large_enough: list[Vacancy] = []
    by_upper = operator.attrgetter("upper")
    placed = set()
    for group in sorted(temporaries, key=lambda each: -each.root.size):
        while too_small and too_small[-1].size >= group.root.size:
            bisect.insort(large_enough, too_small.pop(), key=by_upper)
        first = bisect.bisect_left(large_enough, group.upper, key=by_upper)
        for vacancy in large_enough[first : first + _OUTPUTS_TRIED]:
            if vacancy.try_place(group):
                placed.add(group)
                break
    return [group for group in temporaries if group not in placed]
