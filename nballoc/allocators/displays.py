"""What the displays show of an allocator: its key figures and its memory map."""

import numpy as np

from nballoc._units import format_bytes
from nballoc.allocators.arrays import Array
from nballoc.allocators.stats import AllocatorStats
from nballoc.devices.base import Device
from nballoc.display.memory_map import Blocks, MemoryMap, map_memory
from nballoc.display.style import CACHED, GAP
from nballoc.kernels import tables


def key_figures(stats: AllocatorStats, limit: int, device: Device) -> dict[str, str]:
    figures = {
        "used": format_bytes(stats.used_bytes),
        "size": format_bytes(stats.size),
        "peak": format_bytes(stats.peak_bytes),
        "limit": format_bytes(limit),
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


def memory_map(rows: Array, alignment: int) -> MemoryMap:
    stamp = rows["stamp"].astype(np.uint16)  # the state and the kind
    state = stamp & tables.STATE_MASK
    role = np.where(state == tables.GAP, GAP, CACHED)
    is_used = state >= tables.PIECE
    np.copyto(role, (stamp & tables.KIND_MASK) >> tables.KIND_SHIFT, where=is_used)
    size, mask = rows["size"].copy(), alignment - 1
    filled = np.where(is_used, (rows["nbytes"] + mask) & ~mask, size)
    return map_memory(Blocks(rows["offset"].copy(), size, filled, role))
