"""Turn the front of a gap into an allocation."""

from nballoc.compiler.decorators import kernel
from nballoc.kernels.heap.bins import remove_gap, resize_gap
from nballoc.kernels.heap.rows import link_before, new_row
from nballoc.kernels.tables import CACHED, Heap, Row, block_at, set_state


@kernel
def split(heap: Heap, gap_row: Row, size: int) -> Row:
    """Take `size` bytes from a gap. Returns their row, or 0 if the tables cannot grow.

    [     gap     ] -> [row][  gap   ]
    """
    gap = block_at(heap, gap_row)
    row = gap_row
    if gap.size == size:
        remove_gap(heap, gap_row)
    else:
        row = new_row(heap)
        if row == 0:
            return 0
        block = block_at(heap, row)
        block.offset, block.size = gap.offset, size
        link_before(heap, row, gap_row)
        resize_gap(heap, gap_row, gap.offset + size, gap.size - size)
    set_state(block_at(heap, row), CACHED)
    heap.allocated += size
    heap.peak = max(heap.peak, heap.allocated - heap.inherited)
    return row
