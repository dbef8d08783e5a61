"""What the displays show of an allocator or a piece. It is imported when one is first shown."""

from typing import Any

import numpy as np

from nballoc.allocators.arrays import Array
from nballoc.allocators.stats import AllocatorStats
from nballoc.devices.base import Device
from nballoc.display import markup, plots
from nballoc.display.map_html import map_html
from nballoc.display.memory_map import Blocks, MemoryMap, map_memory
from nballoc.display.style import CACHED, GAP, PAINTS, printable
from nballoc.kernels import tables
from nballoc.units import format_bytes


def allocator_html(allocator: Any) -> str:
    title = type(allocator).__name__, allocator.name
    if allocator.closed:
        return markup.card(*title, {}, markup.note("Closed."))
    figures = _key_figures(allocator.stats(), allocator._limit_text(), allocator._storage.device)
    picture = map_html(_memory_map(allocator._blocks(), allocator.alignment))
    return markup.card(*title, figures, picture)


def plot_allocator(allocator: Any, ax: Any) -> Any:
    memory = None if allocator.closed else _memory_map(allocator._blocks(), allocator.alignment)
    return plots.plot_map(memory, f"{type(allocator).__name__} {printable(allocator.name)}", ax)


def piece_html(piece: Any) -> str:
    """Its figures alone: the bytes of a piece are never read."""
    allocator, where = piece._allocator, f"in {piece._allocator.name}"
    if not piece:
        return markup.card("MemoryPiece", where, {}, markup.note("The null piece."))
    figures = {"kind": PAINTS[piece.kind].label, "requested": format_bytes(piece.nbytes)}
    if not allocator._is_live(piece.handle):
        state = "Its allocator is closed." if allocator.closed else "It has been freed."
        return markup.card("MemoryPiece", where, figures, markup.note(state))
    figures |= {"size": format_bytes(piece.size), "offset": f"{piece.offset:,}"}
    if piece.nbytes:
        dtype, shape = piece._layout(None, None)
        figures["holds"] = printable(f"{dtype}{list(shape)}")
    figures["access"] = "read-only" if piece.is_readonly else "writable"
    figures["handle"] = f"{piece.handle:#x}"
    return markup.card("MemoryPiece", where, figures)


def _key_figures(stats: AllocatorStats, limit: str, device: Device) -> dict[str, str]:
    figures = {
        "used": format_bytes(stats.used_bytes),
        "size": format_bytes(stats.size),
        "peak": format_bytes(stats.peak_bytes),
        "limit": limit,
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


def _memory_map(rows: Array, alignment: int) -> MemoryMap:
    stamp = rows["stamp"].astype(np.uint16)  # the state and the kind
    state = stamp & tables.STATE_MASK
    role = np.where(state == tables.GAP, GAP, CACHED)
    is_used = state >= tables.PIECE
    np.copyto(role, (stamp & tables.KIND_MASK) >> tables.KIND_SHIFT, where=is_used)
    size, mask = rows["size"].copy(), alignment - 1
    filled = np.where(is_used, np.minimum((rows["nbytes"] + mask) & ~mask, size), size)
    return map_memory(Blocks(rows["offset"].copy(), size, filled, role))
