"""`BufferAssignment`: a place for every buffer."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nballoc.allocators.base import BaseAllocator
from nballoc.allocators.registry import get_allocator
from nballoc.compiler.runtime.numpy_handler import unhooked
from nballoc.display.style import counted
from nballoc.planning.assignment.allocation import BufferAllocation, BufferSlice
from nballoc.planning.assignment.binding import BoundBuffers, Parameters
from nballoc.planning.assignment.buffer import Buffer
from nballoc.planning.assignment.checker import check_assignment
from nballoc.planning.assignment.displays import assignment_html, plot_assignment, write_report
from nballoc.planning.assignment.groups import Group
from nballoc.planning.assignment.stats import BufferAssignmentStats, Overview, count_stats
from nballoc.units import format_bytes, require_type


@dataclass(frozen=True, eq=False, repr=False)
class BufferAssignment:
    """What `assign_buffers` gives. `str()` of it is a report of where the memory goes."""

    allocations: tuple[BufferAllocation, ...]
    _buffers: tuple[Buffer, ...]
    _external: tuple[Group, ...]  # the constants that have no allocation
    _overview: Overview

    @functools.cached_property
    @unhooked
    def stats(self) -> BufferAssignmentStats:
        return count_stats(self._overview)

    @functools.cached_property
    def _slices(self) -> dict[str, BufferSlice | None]:
        slices: dict[str, BufferSlice | None] = dict.fromkeys(each.name for each in self._buffers)
        for allocation in self.allocations:
            slices.update(allocation._slices)
        return slices

    def slice(self, name: str) -> BufferSlice:
        """The `allocation`, `offset` and `size` of a buffer.

        An unknown name is a `KeyError`, and a constant without an allocation a `ValueError`.
        """
        if name not in self._slices:
            raise KeyError(f"no buffer is named {name!r}")
        found = self._slices[name]
        if found is None:
            raise ValueError(
                f"{name!r} is a constant and has no allocation; "
                "allocate_buffers_for_constants=True gives it one"
            )
        return found

    def validate(self) -> None:
        """Check every rule. Raises `ValueError`, naming one that is broken."""
        check_assignment(self._buffers, self.allocations, self._external)

    def bind(
        self,
        allocator: BaseAllocator | None = None,
        *,
        parameters: Parameters | None = None,
        constants: Mapping[str, Any] | None = None,
    ) -> BoundBuffers:
        """Allocate the memory, copy the values in, and give each buffer's array by name.

        Args:
            allocator: where the memory comes from; by default `get_allocator()`.
            parameters: a value for each, by name or as a list in order of `parameter_number`.
            constants: a value for each, by name. One without an allocation is not copied.
        """
        allocator = get_allocator() if allocator is None else allocator
        require_type(allocator, BaseAllocator, "allocator must be a Pool, an Allocator or an Arena")
        return BoundBuffers(
            self._buffers, self.allocations, self._external, allocator, parameters, constants
        )

    def plot(self, ax: Any = None) -> Any:
        """Draw each buffer by time and offset on `ax`, or on a new figure. Returns the Axes.

        The allocations lie end to end, in order of `index`. Needs the extra `plot`.
        """
        return plot_assignment(self._overview, len(self._buffers), ax)

    def _repr_html_(self) -> str:
        return assignment_html(self._overview, len(self._buffers))

    @unhooked
    def __str__(self) -> str:
        return write_report(self._overview, self._external, self.stats)

    def __repr__(self) -> str:
        buffers = counted(len(self._buffers), "buffer")
        allocations = counted(len(self.allocations), "allocation")
        size = format_bytes(sum(each.size for each in self.allocations))
        return f"<BufferAssignment: {buffers} in {allocations}, {size}>"
