"""Count and list the blocks of a heap."""

from typing import Annotated, Any

import numpy as np

from nballoc.kernels.compiler import kernel, routine
from nballoc.kernels.intrinsics import address_of, move_bytes
from nballoc.kernels.search import largest_gap
from nballoc.kernels.stacks import settle_chunk
from nballoc.kernels.tables import (
    BLOCK_BYTES,
    GAP,
    PIECE,
    SPARE,
    WHOLE,
    Heap,
    aligned,
    block_at,
    blocks_at,
    state_of,
    thread_at,
)
from nballoc.kernels.threads import guest, lock, resume, stop, unlock
from nballoc.kinds import BufferKind

_COUNTERS = ["size", "taken", "peak", "largest_gap", "gaps", "allocations", "failures"]
CENSUS = np.dtype(
    [(name, np.int64) for name in _COUNTERS] + [("by_kind", np.int64, (len(BufferKind),))],
    align=True,
)
Census = Annotated[Any, CENSUS]


@kernel
def settle_stacks(heap: Heap) -> None:
    address = heap.threads
    while address != 0:
        settle_chunk(heap, thread_at(address))
        address = thread_at(address).next


@kernel
def used_bytes(heap: Heap) -> int:
    used, address = guest(heap).used, heap.threads
    while address != 0:
        used += thread_at(address).used
        address = thread_at(address).next
    return used


@routine
def available(heap: Heap, serial: int) -> int:
    """The bytes of the device that no allocation holds, or -1 if it is closed. O(threads)."""
    thread = lock(heap, serial)
    nbytes = max(0, heap.size - used_bytes(heap)) if serial == heap.serial else -1
    unlock(heap, thread)
    return nbytes


@routine
def take_census(heap: Heap, serial: int, census: Census) -> int:
    """Fill in a zeroed record. Returns -1 if the heap is closed. O(rows)."""
    stop(heap)
    is_open = serial == heap.serial
    if is_open:
        settle_stacks(heap)
        census.size, census.taken, census.peak = heap.size, heap.taken, heap.peak
        census.largest_gap, census.failures = largest_gap(heap), heap.failures
        for row in range(1, heap.row_count):
            block = block_at(heap, row)
            state = state_of(block)
            census.gaps += state == GAP
            if state >= PIECE and state != WHOLE and (block.nbytes != 0 or not heap.is_arena):
                census.allocations += 1
                census.by_kind[block.kind] += aligned(heap, block.nbytes)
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
        settle_stacks(heap)
        count = 0
        for row in range(1, heap.row_count):
            block = block_at(heap, row)
            if state_of(block) != SPARE and state_of(block) != WHOLE:
                if count < room:
                    move_bytes(target + count * BLOCK_BYTES, address_of(block), BLOCK_BYTES)
                    blocks_at(target, room)[count].parent = row
                count += 1
    resume(heap)
    return count
