"""Fold an address range into a few lanes of tiles, whatever the number of blocks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nballoc.display.style import CACHED, GAP, PAINTS, Array
from nballoc.units import format_bytes

LANES = 4
_CELLS_PER_LANE = 128
_CELLS = LANES * _CELLS_PER_LANE
_ROLES_NAMED = 5  # in the details of a cell
_MOST_BLOCKS = 400  # beyond this, cells stand in for blocks


class Blocks(NamedTuple):
    """Blocks that tile a device, in any order.

    The first `filled` bytes of each have its `role`, and the rest of its `size` is cached.
    """

    offset: Array
    size: Array
    filled: Array
    role: Array


class Tile(NamedTuple):
    """The bytes `[start, end)` of a lane, with the share of them that each role has."""

    lane: int
    start: int
    end: int
    shares: dict[int, float]
    details: str


class MemoryMap(NamedTuple):
    """The lanes reach just past the last block that is no gap, which may be far below `size`."""

    size: int
    lane_bytes: int
    tiles: list[Tile]
    cell_bytes: int  # 0 where each tile is a block, or a part of one
    totals: dict[int, int]  # the bytes of each role that has any

    @property
    def shown(self) -> int:
        return min(LANES * self.lane_bytes, self.size)

    @property
    def caption(self) -> str:
        parts = []
        if self.shown < self.size:
            parts.append(
                f"The first {format_bytes(self.shown)} of {format_bytes(self.size)}; "
                "the rest is free."
            )
        if self.cell_bytes:
            parts.append(f"Each column sums up {format_bytes(self.cell_bytes)}.")
        return " ".join(parts) if self.size else "No memory has been obtained yet."


def map_memory(blocks: Blocks) -> MemoryMap:
    """O(blocks): it sorts only when they are few."""
    end = blocks.offset + blocks.size
    size = int(end.max(initial=0))
    extent = int((end * (blocks.role != GAP)).max(initial=0)) or size
    by_role = np.bincount(blocks.role, blocks.filled, len(PAINTS)).astype(np.int64)
    by_role[CACHED] += size - by_role.sum()
    totals = {role: nbytes for role, nbytes in enumerate(by_role.tolist()) if nbytes}
    if np.count_nonzero(blocks.size) <= _MOST_BLOCKS:
        lane = _round_number(-(-extent // LANES))
        return MemoryMap(size, lane, list(_block_tiles(blocks, lane)), 0, totals)
    cell = _round_number(-(-extent // _CELLS))
    tiles = list(_cell_tiles(blocks, cell, size))
    return MemoryMap(size, cell * _CELLS_PER_LANE, tiles, cell, totals)


def _round_number(nbytes: int) -> int:
    """Round up to three significant bits, which keeps the lanes' labels short."""
    shift = max(nbytes.bit_length() - 3, 0)
    return max(-(-nbytes >> shift) << shift, 1)


def _block_tiles(blocks: Blocks, lane_bytes: int) -> Iterator[Tile]:
    rows = np.flatnonzero(blocks.size)
    for offset, size, filled, role in sorted(np.stack([c[rows] for c in blocks], 1).tolist()):
        runs = (offset, offset + filled, role), (offset + filled, offset + size, CACHED)
        for start, end, use in runs:
            details = f"{PAINTS[use].label}: {format_bytes(end - start)} at offset {start:,}"
            for lane in range(LANES):
                low, high = max(start, lane * lane_bytes), min(end, (lane + 1) * lane_bytes)
                if low < high:
                    yield Tile(lane, low, high, {use: 1.0}, details)


def _cell_tiles(blocks: Blocks, cell: int, size: int) -> Iterator[Tile]:
    first = np.minimum(blocks.offset // cell, _CELLS)
    counts = np.bincount(first, blocks.size > 0, _CELLS).astype(np.int64).tolist()
    for index, by_role in enumerate(_bytes_by_cell(blocks, first, cell).tolist()):
        start, end = index * cell, min((index + 1) * cell, size)
        if start >= end:
            return
        by_role[CACHED] += end - start - sum(by_role)
        present = {role: nbytes for role, nbytes in enumerate(by_role) if nbytes}
        main = sorted(present, key=present.__getitem__, reverse=True)[:_ROLES_NAMED]
        listed = ", ".join(f"{PAINTS[r].label} {format_bytes(present[r])}" for r in main)
        listed += ", …" * (len(present) > len(main))
        details = f"{counts[index]:,} blocks " * (counts[index] > 1) + f"at {start:,}: {listed}"
        shares = {role: nbytes / (end - start) for role, nbytes in present.items()}
        yield Tile(index // _CELLS_PER_LANE, start, end, shares, details)


def _bytes_by_cell(blocks: Blocks, first: Array, cell: int) -> Array:
    """A table of cells by roles. Blocks are disjoint, so at most one crosses each cell's end."""
    roles = len(PAINTS)
    inside = np.minimum(blocks.filled, (first + 1) * cell - blocks.offset)
    table = np.bincount(first * roles + blocks.role, inside, (_CELLS + 1) * roles)
    table = table.reshape(-1, roles)[:_CELLS].astype(np.int64)
    starts = np.arange(_CELLS) * cell
    for row in np.flatnonzero((inside < blocks.filled) & (first < _CELLS)):
        after, end = first[row] + 1, blocks.offset[row] + blocks.filled[row]
        table[after:, blocks.role[row]] += np.clip(end - starts[after:], 0, cell)
    return table
