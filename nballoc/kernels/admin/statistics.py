"""Count and list the blocks of a heap."""

from typing import Annotated, Any

import numpy as np

from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.language.addresses import move_bytes
from nballoc.kernels import tables
from nballoc.kernels.alloc.slabs import array_count
from nballoc.kernels.arena.stacks import freeze_stacks
from nballoc.kernels.heap.search import largest_gap
from nballoc.kernels.tables import HALF_BYTES, Block, Heap, aligned, block_at, kind_of, state_of
from nballoc.kernels.threads import lock, resume, stop, this_thread, unlock
from nballoc.kinds import BufferKind

_COUNTERS = ["size", "allocated", "peak", "largest_gap", "gaps", "allocations", "failures"]
COUNTS = np.dtype(
    [(name, np.int64) for name in _COUNTERS] + [("by_kind", np.int64, (len(BufferKind),))],
    align=True,
)
Counts = Annotated[Any, COUNTS]


@kernel
def _used_bytes(heap: Heap, block: Block) -> int:
    if state_of(block) < tables.PIECE or (block.stamp & tables.INHERITED):
        return 0
    return block.nbytes if state_of(block) == tables.SLAB else aligned(heap, block.nbytes)


@kernel
def _allocation_count(heap: Heap, block: Block) -> int:
    state = state_of(block)
    if state < tables.PIECE or state == tables.WHOLE or (block.stamp & tables.INHERITED):
        return 0
    if state == tables.SLAB:
        return array_count(block)
    return block.nbytes != 0 or not heap.is_arena


@routine
def available(heap: Heap, serial: int) -> int:
    """The bytes of the device that no allocation holds, or -1 if it is closed.

    O(1) but for a pool. There it is O(rows), which spares the fast paths a counter.
    """
    thread = lock(heap, this_thread(heap), serial)
    nbytes = -1
    if serial == heap.serial:
        used = heap.inherited if heap.sections else heap.allocated
        for row in range(1, heap.row_count if heap.sections else 0):
            used += _used_bytes(heap, block_at(heap, row))
        nbytes = heap.size - used
    unlock(heap, thread)
    return nbytes


@routine
def count_blocks(heap: Heap, serial: int, counts: Counts) -> int:
    """Fill in a zeroed record. Returns -1 if the heap is closed. O(rows)."""
    stop(heap)
    is_open = serial == heap.serial
    if is_open:
        freeze_stacks(heap)
        counts.size, counts.peak = heap.size - heap.inherited, heap.peak
        counts.allocated = heap.allocated - heap.inherited
        counts.largest_gap, counts.failures = largest_gap(heap), heap.failures
        for row in range(1, heap.row_count):
            block = block_at(heap, row)
            counts.gaps += state_of(block) == tables.GAP
            counts.allocations += _allocation_count(heap, block)
            counts.by_kind[kind_of(block)] += _used_bytes(heap, block)
    resume(heap)
    return 0 if is_open else -1


@kernel
def _copy_row(heap: Heap, row: int, target: int) -> None:
    move_bytes(target, heap.extents + row * HALF_BYTES, HALF_BYTES)
    move_bytes(target + HALF_BYTES, heap.links + row * HALF_BYTES, HALF_BYTES)
    tables.links_at(target + HALF_BYTES, 1)[0].parent = row


@routine
def copy_blocks(heap: Heap, serial: int, target: int, room: int) -> int:
    """Copy the rows that describe a block, as far as there is room, each with its row in `parent`.

    Returns how many there are, or -1 if the heap is closed.
    """
    stop(heap)
    count = -1
    if serial == heap.serial:
        freeze_stacks(heap)
        count = 0
        for row in range(1, heap.row_count):
            block = block_at(heap, row)
            if state_of(block) != tables.SPARE and state_of(block) != tables.WHOLE:
                if count < room:
                    _copy_row(heap, row, target + count * tables.BLOCK_BYTES)
                count += 1
    resume(heap)
    return count
