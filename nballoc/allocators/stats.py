"""An allocator at one moment: its figures, and its `gaps` and `allocations`."""

from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from nballoc.allocators.arrays import Array
from nballoc.kernels import tables
from nballoc.kernels.alloc import slabs
from nballoc.kinds import BufferKind

_GAP = np.dtype([("offset", np.int64), ("size", np.int64)])
_ALLOCATION = np.dtype(
    [*_GAP.descr, ("nbytes", np.int64), ("handle", np.int64), ("kind", np.uint8)]
)


@dataclass(frozen=True)
class AllocatorStats:
    """`size` is `used_bytes` plus `cached_bytes` plus the gaps."""

    used_bytes: int
    """The aligned sizes of all allocations, including freed pieces that a view keeps alive."""
    cached_bytes: int
    """Held back for speed: thread caches, rounding to size classes, the room on arena stacks."""
    size: int
    """Obtained from the device."""
    peak_bytes: int
    """The most that was ever used and cached at once."""
    largest_gap: int
    gap_count: int
    allocation_count: int
    fragmentation: float
    """The share of all gap bytes that lies outside the largest gap, from 0 to 1."""
    failures: int
    """Requests that could not be served."""
    _by_kind: tuple[int, ...] = field(repr=False)

    @property
    def bytes_by_kind(self) -> MappingProxyType[BufferKind, int]:
        """`used_bytes`, split by the kind of the allocations."""
        return MappingProxyType(dict(zip(BufferKind, self._by_kind, strict=True)))

    @classmethod
    def _from_counts(cls, counts: Any) -> Self:
        size, allocated, peak, largest_gap, gaps, allocations, failures, by_kind = counts.item()
        used = int(by_kind.sum())
        return cls(
            used_bytes=used,
            cached_bytes=allocated - used,
            size=size,
            peak_bytes=peak,
            largest_gap=largest_gap,
            gap_count=gaps,
            allocation_count=allocations,
            fragmentation=1 - largest_gap / (size - allocated) if gaps else 0.0,
            failures=failures,
            _by_kind=tuple(by_kind.tolist()),
        )


def plain_blocks(blocks: Array) -> Array:
    """Show a dead pool's arrays as cached, and each slot of a slab as a block."""
    blocks["stamp"][(blocks["stamp"] & tables.INHERITED) != 0] = tables.CACHED
    is_slab = (blocks["stamp"] & tables.STATE_MASK) == tables.SLAB
    if not is_slab.any():
        return blocks
    slots = np.repeat(blocks[is_slab], slabs.SLOTS)
    number = np.arange(len(slots)) % slabs.SLOTS
    stride, header = slots["size"] // slabs.SLOTS, (slots["bin"] & 1) * slabs.HEADER
    slots["stamp"] = np.where((slots["label"] >> number) & 1, tables.CACHED, tables.ARRAY)
    slots["offset"] += number * stride
    slots["size"], slots["nbytes"] = stride, stride - header
    return np.concatenate([blocks[~is_slab], slots])


def _by_address(blocks: Array) -> Array:
    return blocks[np.lexsort((blocks["size"], blocks["offset"]))]


def list_gaps(blocks: Array) -> Array:
    blocks = _by_address(blocks[(blocks["stamp"] & tables.STATE_MASK) == tables.GAP])
    return np.array(blocks[["offset", "size"]], _GAP)


def list_allocations(blocks: Array, alignment: int) -> Array:
    """Each block has its own row in `parent`."""
    state = blocks["stamp"] & tables.STATE_MASK
    is_idle_chunk = (state == tables.CHUNK) & (blocks["nbytes"] == 0)
    blocks = _by_address(blocks[(state >= tables.PIECE) & ~is_idle_chunk])
    table = np.empty(len(blocks), _ALLOCATION)
    table["offset"], table["nbytes"] = blocks["offset"], blocks["nbytes"]
    table["kind"] = (blocks["stamp"] & tables.KIND_MASK) >> tables.KIND_SHIFT
    table["size"] = np.minimum(-(-blocks["nbytes"] // alignment) * alignment, blocks["size"])
    is_piece = (blocks["stamp"] & tables.STATE_MASK) < tables.ARRAY
    table["handle"] = ((blocks["stamp"] & tables.NAME_MASK) | blocks["parent"]) * is_piece
    return table
