"""Turn an allocation into a gap."""

from nballoc.compiler.decorators import kernel, routine
from nballoc.kernels.heap.bins import insert_gap, remove_gap, resize_gap
from nballoc.kernels.heap.rows import drop_row, unlink
from nballoc.kernels.tables import GAP, Heap, Row, block_at, state_of


@kernel
def absorb(heap: Heap, row: Row) -> int:
    """Take a block out of the ring, for a neighbour to cover. Returns its size."""
    unlink(heap, row)
    drop_row(heap, row)
    return block_at(heap, row).size


@kernel
def coalesce(heap: Heap, row: Row) -> None:
    """Turn a block into a gap, and merge it with the gaps beside it. Needs no spare row.

    [gap][row][gap] -> [     gap     ]
    """
    block = block_at(heap, row)
    left, right = block_at(heap, block.prev), block_at(heap, block.next)
    left_is_gap, right_is_gap = state_of(left) == GAP, state_of(right) == GAP
    heap.allocated -= block.size
    if not (left_is_gap | right_is_gap):
        insert_gap(heap, row)
        return
    extra = 0
    if left_is_gap & right_is_gap:
        remove_gap(heap, block.next)
        extra = absorb(heap, block.next)
    survivor = block.prev if left_is_gap else block.next
    gap = block_at(heap, survivor)
    resize_gap(heap, survivor, min(gap.offset, block.offset), gap.size + absorb(heap, row) + extra)


@routine
def coalesce_rarely(heap: Heap, row: Row) -> None:
    """`coalesce`, for the callers that are too rare to inline it."""
    coalesce(heap, row)
