"""Slide allocations down, so that the gaps between them merge."""

from nballoc.compiler.decorators import kernel
from nballoc.compiler.language.addresses import move_bytes
from nballoc.compiler.language.atomics import atomic_load
from nballoc.kernels.heap.bins import remove_gap
from nballoc.kernels.heap.coalesce import coalesce_rarely
from nballoc.kernels.heap.debugging import poison
from nballoc.kernels.heap.pages import touch
from nballoc.kernels.heap.rows import link_before, unlink
from nballoc.kernels.tables import GAP, PIECE, VIEWED, Heap, Row, block_at, meminfo_at, state_of


@kernel
def _is_movable(heap: Heap, row: Row) -> bool:
    state = state_of(block_at(heap, row))
    is_unviewed = state == VIEWED and atomic_load(meminfo_at(heap, row), "refcount") == 1
    return state == PIECE or is_unviewed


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
        meminfo_at(heap, row).data = heap.base + block.offset
    unlink(heap, gap_row)
    link_before(heap, gap_row, block.next)
    heap.allocated += gap.size
    coalesce_rarely(heap, gap_row)


@kernel
def slide_down(heap: Heap) -> int:
    """With the heap stopped, lower every piece that has no view. Returns the bytes moved."""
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
