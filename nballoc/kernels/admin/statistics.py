"""Count and list the blocks of a heap."""

from typing import Annotated, Any

import numpy as np

from nballoc.compiler.addresses import address_of, move_bytes
from nballoc.compiler.decorators import routine
from nballoc.kernels import tables
from nballoc.kernels.arena.stacks import freeze_stacks
from nballoc.kernels.heap.search import largest_gap
from nballoc.kernels.tables import Heap, aligned, block_at, blocks_at, kind_of, state_of
from nballoc.kernels.threads import lock, resume, stop, this_thread, unlock
from nballoc.kinds import BufferKind

_COUNTERS = ["size", "allocated", "peak", "largest_gap", "gaps", "allocations", "failures"]
COUNTS = np.dtype(
    [(name, np.int64) for name in _COUNTERS] + [("by_kind", np.int64, (len(BufferKind),))],
    align=True,
)
Counts = Annotated[Any, COUNTS]


@routine
def available(heap: Heap, serial: int) -> int:
    """The bytes of the device that no allocation holds, or -1 if it is closed.

    O(1) without caches. With them it is O(rows), which spares the fast paths a counter.
    """
    thread = lock(heap, this_thread(heap), serial)
    nbytes = -1
    if serial == heap.serial:
        used = 0 if heap.largest_cached else heap.allocated
        for row in range(1, heap.row_count if heap.largest_cached else 0):
            block = block_at(heap, row)
            used += aligned(heap, block.nbytes) if state_of(block) >= tables.PIECE else 0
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
        counts.size, counts.allocated, counts.peak = heap.size, heap.allocated, heap.peak
        counts.largest_gap, counts.failures = largest_gap(heap), heap.failures
        for row in range(1, heap.row_count):
            block = block_at(heap, row)
            state = state_of(block)
            counts.gaps += state == tables.GAP
            if (
                state >= tables.PIECE
                and state != tables.WHOLE
                and (block.nbytes != 0 or not heap.is_arena)
            ):
                counts.allocations += 1
                counts.by_kind[kind_of(block)] += aligned(heap, block.nbytes)
    resume(heap)
    return 0 if is_open else -1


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
                    move_bytes(
                        target + count * tables.BLOCK_BYTES, address_of(block), tables.BLOCK_BYTES
                    )
                    blocks_at(target, room)[count].parent = row
                count += 1
    resume(heap)
    return count
