"""How allocators and pieces show themselves in a notebook and in a plot."""

from typing import TYPE_CHECKING, Any, cast

import numpy as np

from nballoc._numpy_handler import unhooked
from nballoc._units import format_bytes
from nballoc.display import markup, plots
from nballoc.display.map_html import map_html
from nballoc.display.memory_map import Blocks, MemoryMap, map_memory
from nballoc.display.style import CACHED, GAP, PAINTS, printable
from nballoc.kernels import census, tables

if TYPE_CHECKING:
    from nballoc.allocators.base import BaseAllocator
    from nballoc.allocators.piece import MemoryPiece


class AllocatorDisplays:
    """A mixin for `BaseAllocator`."""

    __slots__ = ()

    @unhooked
    def plot(self, ax: Any = None) -> Any:
        """Draw the memory map on `ax`, or on a new figure. Returns the Matplotlib Axes.

        Needs the extra `plot`.
        """
        allocator = cast("BaseAllocator", self)
        title = f"{type(self).__name__} {printable(allocator.name)}"
        return plots.plot_map(None if allocator.closed else _map_of(allocator), title, ax)

    @unhooked
    def _repr_html_(self) -> str:
        allocator, title = cast("BaseAllocator", self), type(self).__name__
        if allocator.closed:
            return markup.card(title, allocator.name, {}, markup.note("Closed."))
        return markup.card(title, allocator.name, _figures(allocator), map_html(_map_of(allocator)))


def _figures(allocator: "BaseAllocator") -> dict[str, str]:
    stats, device = allocator.stats(), allocator._storage.device
    figures = {
        "used": format_bytes(stats.used_bytes),
        "size": format_bytes(stats.size),
        "peak": format_bytes(stats.peak_bytes),
        "limit": format_bytes(allocator.limit),
        "allocations": f"{stats.allocation_count:,}",
        "gaps": f"{stats.gap_count:,}",
        "largest gap": format_bytes(stats.largest_gap),
        "fragmentation": f"{stats.fragmentation:.1%}",
    }
    if stats.failures:
        figures["failures"] = f"{stats.failures:,}"
    if device.kind != "cpu":
        figures["device"] = f"{device.kind}:{device.index}"
    return figures


def _map_of(allocator: "BaseAllocator") -> MemoryMap:
    rows = _unsorted_blocks(allocator)
    stamp = rows["stamp"].astype(np.uint16)  # the state and the kind
    state = stamp & tables.STATE_MASK
    role = np.where(state == tables.GAP, GAP, CACHED)
    is_used = state >= tables.PIECE
    np.copyto(role, (stamp & tables.KIND_MASK) >> tables.KIND_SHIFT, where=is_used)
    size, mask = rows["size"].copy(), allocator.alignment - 1
    filled = np.where(is_used, (rows["nbytes"] + mask) & ~mask, size)
    return map_memory(Blocks(rows["offset"].copy(), size, filled, role))


def _unsorted_blocks(allocator: "BaseAllocator") -> Any:
    count = int(allocator._heap["row_count"])
    while True:
        rows = np.empty(count + count // 8, tables.BLOCK)
        count = allocator._call(census.copy_blocks, rows.ctypes.data, len(rows))
        if count <= len(rows):
            return rows[:count]


@unhooked
def piece_html(piece: "MemoryPiece") -> str:
    """Its figures alone: the bytes of a piece are never read."""
    allocator, where = piece._allocator, f"in {piece._allocator.name}"
    if not piece:
        return markup.card("MemoryPiece", where, {}, markup.note("The null piece."))
    figures = {"kind": PAINTS[piece.kind].label, "requested": format_bytes(piece.nbytes)}
    if not allocator._is_live(piece.handle):
        state = "Its allocator is closed." if allocator.closed else "It has been freed."
        return markup.card("MemoryPiece", where, figures, markup.note(state))
    dtype, shape = piece._layout(None, None) if piece.nbytes else (None, None)
    figures |= {"size": format_bytes(piece.size), "offset": f"{piece.offset:,}"}
    if shape is not None:
        figures["holds"] = printable(f"{dtype}{list(shape)}")
    figures["access"] = "read-only" if piece.is_readonly else "writable"
    figures["handle"] = f"{piece.handle:#x}"
    return markup.card("MemoryPiece", where, figures)
