"""Rows of the tables: where they come from, and the ring that orders them by address."""

from nballoc.compiler.atomics import atomic_store
from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.intrinsics import SCRAMBLE, index, likely
from nballoc.kernels import tables
from nballoc.kernels.ranges import commit_range
from nballoc.kernels.tables import Heap, Row, block_at, extents_at, set_state

_FIRST_ROWS = 1024


@routine
def grow_tables(heap: Heap) -> int:
    """Commit more rows of the tables. Returns 0 if there is no more to be had."""
    rows = min(heap.rows_committed + max(heap.rows_committed // 2, _FIRST_ROWS), heap.row_limit)
    is_committed = (
        rows != heap.rows_committed
        and commit_range(heap, tables.EXTENTS, heap.extents, rows * tables.HALF_BYTES)
        and commit_range(heap, tables.LINKS, heap.links, rows * tables.HALF_BYTES)
        and commit_range(heap, tables.MEMINFOS, heap.meminfos, rows * tables.MEMINFO_BYTES)
    )
    if not is_committed:
        return 0
    heap.rows_committed = rows
    return 1


@kernel
def new_row(heap: Heap) -> Row:
    """A row that describes nothing yet, or 0 if the tables cannot grow. O(1).

    Each row starts at a scrambled generation, so that a handle of one allocator means nothing
    to another.
    """
    row = index(heap.spare)
    if likely(row != 0):
        heap.spare = block_at(heap, row).right
        return row
    if heap.row_count == heap.rows_committed and not grow_tables(heap):
        return 0
    row = index(heap.row_count)
    generation = ((heap.row_salt + row) * SCRAMBLE) & tables.NAME_MASK & ~tables.CLASS_MASK
    extents_at(heap.extents, row + 1)[row].stamp = generation
    atomic_store(heap, "row_count", row + 1)
    return row


@kernel
def drop_row(heap: Heap, row: Row) -> None:
    block = block_at(heap, row)
    set_state(block, tables.SPARE)
    block.right = heap.spare
    heap.spare = row


@kernel
def link_before(heap: Heap, row: Row, following: Row) -> None:
    block, after = block_at(heap, row), block_at(heap, following)
    block.prev, block.next = after.prev, following
    block_at(heap, after.prev).next = row
    after.prev = row


@kernel
def unlink(heap: Heap, row: Row) -> None:
    block = block_at(heap, row)
    before, after = block.prev, block.next
    block_at(heap, before).next = after
    block_at(heap, after).prev = before
