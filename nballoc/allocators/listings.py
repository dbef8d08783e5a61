"""`gaps` and `allocations`: what users see of a copy of the block table."""

import numpy as np

from nballoc.allocators.arrays import Array
from nballoc.kernels import tables

_GAP = np.dtype([("offset", np.int64), ("size", np.int64)])
_ALLOCATION = np.dtype(
    [*_GAP.descr, ("nbytes", np.int64), ("handle", np.int64), ("kind", np.uint8)]
)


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
    table["size"] = -(-blocks["nbytes"] // alignment) * alignment
    is_piece = (blocks["stamp"] & tables.STATE_MASK) < tables.ARRAY
    table["handle"] = ((blocks["stamp"] & tables.NAME_MASK) | blocks["parent"]) * is_piece
    return table
