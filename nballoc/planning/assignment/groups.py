"""Buffers joined with their aliases into groups, which are what gets placed."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from nballoc.kinds import BufferKind
from nballoc.planning.arrays import Ints, ints
from nballoc.planning.assignment.buffer import Buffer
from nballoc.planning.table import TOTAL_LIMIT
from nballoc.units import format_bytes

_CYCLE_NAMES_SHOWN = 8


@dataclass(slots=True, eq=False)
class Group:
    """A root and its aliases. Its bytes must stay intact during `[lower, upper)`."""

    root: Buffer
    members: list[Buffer]  # the root comes first
    lower: int
    upper: int
    alignment: int
    is_live_out: bool
    parameter_number: int | None = None
    offset: int = 0  # in its allocation

    @property
    def kind(self) -> BufferKind:
        """That of its root, unless an alias makes a temporary live out."""
        is_output = self.is_live_out and self.root.kind == BufferKind.TEMP
        return BufferKind.LIVE_OUT if is_output else self.root.kind

    @property
    def is_reusable(self) -> bool:
        return not (self.root.is_tuple or self.root.kind == BufferKind.THREAD_LOCAL)

    @property
    def is_given(self) -> bool:
        """Whether the caller supplies its contents."""
        return self.root.kind in (BufferKind.PARAMETER, BufferKind.CONSTANT)

    @property
    def is_temporary(self) -> bool:
        return self.is_reusable and not (self.is_given or self.is_live_out)


def make_groups(buffers: Sequence[Buffer], alignment_of: Callable[[int], int]) -> list[Group]:
    """One group for each buffer that is no alias, in their order. O(n).

    What the caller supplies is live from the start, and what lives out is live to the end.
    """
    roots = _roots(buffers)
    groups = {}
    for each in buffers:
        if each.alias_of is None:
            alignment = max(alignment_of(each.color), each.dtype.alignment)
            is_live_out = each.kind == BufferKind.LIVE_OUT
            groups[each.name] = Group(each, [each], each.lower, each.upper, alignment, is_live_out)
    for each in buffers:
        if each.alias_of is not None:
            _join(groups[roots[each.name].name], each)
    start, end = span(buffers)
    for group in groups.values():
        if group.is_given:
            group.lower = start
        if group.is_live_out or group.root.kind == BufferKind.CONSTANT:
            group.upper = end
    _number_parameters([g for g in groups.values() if g.root.kind == BufferKind.PARAMETER])
    total = sum(group.root.size + 2 * group.alignment for group in groups.values())
    if total >= TOTAL_LIMIT:
        raise ValueError(f"overflow: the buffers add up to {format_bytes(total)}, 2**61 or more")
    return list(groups.values())


def span(buffers: Sequence[Buffer]) -> tuple[int, int]:
    """The times of the whole run, as a half-open range that holds every buffer's `lower`."""
    start = min((each.lower for each in buffers), default=0)
    return start, max((max(each.upper, each.lower + 1) for each in buffers), default=0)


def columns(groups: Sequence[Group]) -> tuple[Ints, Ints, Ints]:
    """The `lower`, `upper` and `size` of each group."""
    lower, upper = ints([g.lower for g in groups]), ints([g.upper for g in groups])
    return lower, upper, ints([g.root.size for g in groups])


def _roots(buffers: Iterable[Buffer]) -> dict[str, Buffer]:
    """The buffer at the end of each chain of aliases. Every link is followed once."""
    by_name = {}
    for each in buffers:
        if each.name in by_name:
            raise ValueError(f"duplicate buffer name {each.name!r}")
        by_name[each.name] = each
    roots = {name: each for name, each in by_name.items() if each.alias_of is None}
    for name in by_name:
        path: dict[str, None] = {}
        while name not in roots:
            if name in path:
                raise _cycle(list(itertools.dropwhile(name.__ne__, path)))
            path[name] = None
            target = by_name[name].alias_of
            if target is None or target not in by_name:
                raise ValueError(f"buffer {name!r} is an alias of {target!r}, which is unknown")
            name = target
        for alias in path:
            roots[alias] = roots[name]
    return roots


def _cycle(names: list[str]) -> ValueError:
    shown = [repr(name) for name in names[:_CYCLE_NAMES_SHOWN]]
    shown += ["..."] * (len(names) > len(shown))
    return ValueError(f"alias_of forms a cycle: {' -> '.join([*shown, shown[0]])}")


def _join(group: Group, alias: Buffer) -> None:
    if cause := _why_not_alias(alias, group.root):
        raise ValueError(
            f"buffer {alias.name!r} cannot be an alias of {group.root.name!r}: {cause}"
        )
    group.members.append(alias)
    group.lower, group.upper = min(group.lower, alias.lower), max(group.upper, alias.upper)
    group.alignment = max(group.alignment, alias.dtype.alignment)
    group.is_live_out |= alias.kind == BufferKind.LIVE_OUT


def _why_not_alias(alias: Buffer, root: Buffer) -> str | None:
    if alias.size > root.size:
        return f"its size {alias.size} is larger than {root.size}"
    if alias.color != root.color:
        return f"its color {alias.color} differs from {root.color}, and colours never mix"
    if alias.kind == BufferKind.PARAMETER:
        return "a parameter has an allocation of its own"
    if alias.is_tuple and not root.is_tuple:
        return "a tuple can only be an alias of a tuple"
    if alias.kind in (BufferKind.CONSTANT, BufferKind.THREAD_LOCAL) and alias.kind != root.kind:
        return f"a {alias.kind.name} buffer can only be an alias of another"
    if alias.kind == BufferKind.LIVE_OUT and root.kind == BufferKind.THREAD_LOCAL:
        return "a thread-local buffer cannot live out"
    return None


def _number_parameters(parameters: list[Group]) -> None:
    names: dict[int, str] = {}
    for group in parameters:
        name, number = group.root.name, group.root.parameter_number
        if number is not None and names.setdefault(number, name) != name:
            raise ValueError(f"duplicate parameter_number {number}: {names[number]!r} and {name!r}")
    unused = (number for number in itertools.count() if number not in names)
    for group in parameters:
        number = group.root.parameter_number
        group.parameter_number = next(unused) if number is None else number
