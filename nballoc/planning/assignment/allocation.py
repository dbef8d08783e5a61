"""`BufferAllocation`: one block of memory, and the buffers that have a place in it."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Literal, NamedTuple

from nballoc.display.style import counted
from nballoc.kinds import BufferKind
from nballoc.planning.assignment.groups import Group, columns
from nballoc.planning.events import event_order
from nballoc.units import format_bytes


class BufferSlice(NamedTuple):
    """Where a buffer is: `size` bytes at `offset` in `allocation`."""

    allocation: "BufferAllocation"
    offset: int
    size: int


class HeapEvent(NamedTuple):
    """One step of `heap_traces`. `"share"` is an alias, and follows the `"alloc"` of its root."""

    time: int
    kind: Literal["alloc", "share", "free"]
    name: str
    offset: int
    size: int


@dataclass(frozen=True, eq=False, repr=False)
class BufferAllocation:
    """A block of `size` bytes of one colour. `assign_buffers` alone makes these objects."""

    index: int
    size: int
    color: int
    is_readonly: bool
    _alignment: int
    _groups: tuple[Group, ...]  # any parameter, constant, thread-local or tuple comes first

    @property
    def assigned_buffers(self) -> Mapping[str, BufferSlice]:
        """The place of each buffer in this allocation, by name, aliases included."""
        return MappingProxyType(self._slices)

    @functools.cached_property
    def _slices(self) -> dict[str, BufferSlice]:
        return {
            each.name: BufferSlice(self, group.offset, each.size)
            for group in self._groups
            for each in group.members
        }

    @functools.cached_property
    def heap_traces(self) -> tuple[tuple[HeapEvent, ...], ...]:
        """One trace, its events in order of time; none if the allocation cannot be shared."""
        if self.is_readonly or not self.is_reusable:
            return ()
        events = []
        for event in event_order(*columns(self._groups)[:2]).tolist():
            group = self._groups[max(event, ~event)]
            root, offset = group.root, group.offset
            if event < 0:
                events.append(HeapEvent(group.upper, "free", root.name, offset, root.size))
                continue
            events.append(HeapEvent(group.lower, "alloc", root.name, offset, root.size))
            for alias in group.members[1:]:
                events.append(HeapEvent(group.lower, "share", alias.name, offset, alias.size))
        return (tuple(events),)

    @property
    def parameter_number(self) -> int:
        """The number of the parameter that it holds. A `ValueError` if it holds none."""
        number = self._groups[0].parameter_number
        if number is None:
            raise ValueError(f"allocation {self.index} holds no parameter")
        return number

    @property
    def is_entry_computation_parameter(self) -> bool:
        return self._groups[0].root.kind == BufferKind.PARAMETER

    @property
    def is_constant(self) -> bool:
        return self._groups[0].root.kind == BufferKind.CONSTANT

    @functools.cached_property
    def maybe_live_out(self) -> bool:
        return any(group.is_live_out for group in self._groups)

    @property
    def is_thread_local(self) -> bool:
        return self._groups[0].root.kind == BufferKind.THREAD_LOCAL

    @property
    def is_tuple(self) -> bool:
        return self._groups[0].root.is_tuple

    @property
    def is_reusable(self) -> bool:
        """Neither thread-local nor a tuple."""
        return self._groups[0].is_reusable

    @property
    def is_input_or_output(self) -> bool:
        return self.is_entry_computation_parameter or self.maybe_live_out

    @property
    def is_preallocated_temp_buffer(self) -> bool:
        """None of parameter, live-out, thread-local and constant."""
        return not (self.is_input_or_output or self.is_thread_local or self.is_constant)

    def _roles(self) -> str:
        roles = {
            f"parameter {self._groups[0].parameter_number}": self.is_entry_computation_parameter,
            "constant": self.is_constant,
            "live-out": self.maybe_live_out,
            "thread-local": self.is_thread_local,
            "temp": self.is_preallocated_temp_buffer,
            "tuple": self.is_tuple,
            "read-only": self.is_readonly,
        }
        return ", ".join(role for role, holds in roles.items() if holds)

    def __repr__(self) -> str:
        return (
            f"<BufferAllocation {self.index}: {format_bytes(self.size)}, color {self.color}, "
            f"{self._roles()}, {counted(len(self._slices), 'buffer')}>"
        )
