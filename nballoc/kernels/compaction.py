"""Slide allocations down, so that the gaps between them merge."""

from nballoc.kernels.bins import remove_gap
from nballoc.kernels.coalesce import release
from nballoc.kernels.compiler import kernel
from nballoc.kernels.debugging import poison
from nballoc.kernels.intrinsics import atomic_load, move_bytes
from nballoc.kernels.pages import touch
from nballoc.kernels.rows import link_before, unlink
from nballoc.kernels.tables import GAP, PIECE, VIEWED, Heap, Row, block_at, pin_at, state_of


@kernel
def _is_movable(heap: Heap, row: Row) -> bool:
    state = state_of(block_at(heap, row))
    return state == PIECE or (state == VIEWED and atomic_load(pin_at(heap, row), "count") == 1)


@kernel
def _slide(heap: Heap, row: Row) -> None:
    """[gap][row][gap] -> [row][   gap  ]"""
    block = block_at(heap, row)
    gap_row = block.prev
    gap = block_at(heap, gap_row)
    move_bytes(heap.base + gap.offset, heap.base + block.offset, block.size)
    remove_gap(heap, gap_row)
    block.offset, gap.offset = gap.offset, gap.offset + block.size
    touch(heap, block)
    if state_of(block) == VIEWED:
        pin_at(heap, row).data = heap.base + block.offset
    unlink(heap, gap_row)
    link_before(heap, gap_row, block.next)
    heap.taken += gap.size
    release(heap, gap_row)


@kernel
def slide_down(heap: Heap) -> int:
    """With the heap stopped, move every unpinned piece as low as it goes. Returns the bytes."""
    moved, row = 0, block_at(heap, 0).next
    while row != 0:
        block = block_at(heap, row)
        if state_of(block_at(heap, block.prev)) == GAP and _is_movable(heap, row):
            old_end = block.offset + block.size
            _slide(heap, row)
            moved += block.size
            if heap.debug:
                vacated = max(old_end - block.size, block.offset + block.size)
                poison(heap, vacated, old_end - vacated)
        row = block.next
    return moved
