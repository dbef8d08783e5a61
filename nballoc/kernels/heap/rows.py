"""Rows of the tables: where they come from, and the ring that orders them by address."""

from nballoc import system
from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.language.atomics import atomic_store
from nballoc.compiler.language.intrinsics import SCRAMBLE, index, unlikely
from nballoc.compiler.language.wrapping import wrapping_mul
from nballoc.kernels import tables
from nballoc.kernels.ranges import commit_range
from nballoc.kernels.tables import Heap, Row, Thread, block_at, extents_at, set_state
from nballoc.kernels.threads import resume, stop, this_thread

_FIRST_ROWS = 1024
_RUN = 128  # their extents fill 4 KiB, which is as far as a processor reads ahead
_PAGE_ROWS = tables.PAGE // tables.HALF_BYTES  # so many fill whole pages of every table


@routine
def grow_tables(heap: Heap) -> int:
    """Commit more rows of the tables. Returns 0 if there is no more to be had."""
    rows = min(heap.rows.committed + max(heap.rows.committed // 2, _FIRST_ROWS), heap.rows.limit)
    is_committed = (
        rows != heap.rows.committed
        and commit_range(heap, tables.EXTENTS, heap.extents, rows * tables.HALF_BYTES)
        and commit_range(heap, tables.LINKS, heap.links, rows * tables.HALF_BYTES)
        and commit_range(heap, tables.MEMINFOS, heap.meminfos, rows * tables.MEMINFO_BYTES)
    )
    if not is_committed:
        return 0
    heap.rows.committed = rows
    return 1


@kernel
def _add_rows(heap: Heap, thread: Thread) -> None:
    """A pool's threads take whole runs, or they would write to the same lines of the cache.

    Each row starts at a scrambled generation, so that a handle of one allocator means nothing
    to another.
    """
    first = heap.row_count
    takes_run = heap.crowded and heap.largest_cached and thread.attached and thread.owner
    end = min((first | (_RUN - 1)) + 1 if takes_run else first + 1, heap.rows.committed)
    for row in range(first, end):
        scrambled = wrapping_mul(heap.rows.salt ^ row, SCRAMBLE)
        extents_at(heap.extents, end)[row].stamp = scrambled & tables.NAME_MASK & ~tables.CLASS_MASK
    thread.next_row, thread.end_of_rows = first, end
    atomic_store(heap, "row_count", end)


@routine
def _unused_row(heap: Heap) -> Row:
    thread = this_thread(heap)
    if thread.next_row == thread.end_of_rows:
        if heap.row_count == heap.rows.committed and not grow_tables(heap):
            return 0
        _add_rows(heap, thread)
    thread.next_row += 1
    return index(thread.next_row - 1)


@kernel
def new_row(heap: Heap) -> Row:
    """A row that describes nothing yet, or 0 if the tables cannot grow. O(1)."""
    row = index(heap.rows.spare)
    if unlikely(row == 0):
        return _unused_row(heap)
    heap.rows.spare = block_at(heap, row).right
    return row


@kernel
def drop_row(heap: Heap, row: Row) -> None:
    block = block_at(heap, row)
    set_state(block, tables.SPARE)
    block.right = heap.rows.spare
    heap.rows.spare = row


@kernel
def drop_own_rows(heap: Heap, thread: Thread) -> None:
    while thread.next_row != thread.end_of_rows:
        thread.end_of_rows -= 1
        drop_row(heap, index(thread.end_of_rows))


@kernel
def _discard_rows(heap: Heap, first: int, end: int) -> None:
    first = (first + _PAGE_ROWS - 1) & -_PAGE_ROWS
    count = (end & -_PAGE_ROWS) - first
    if count > 0:
        system.discard(heap.extents + first * tables.HALF_BYTES, count * tables.HALF_BYTES)
        system.discard(heap.links + first * tables.HALF_BYTES, count * tables.HALF_BYTES)
        system.discard(heap.meminfos + first * tables.MEMINFO_BYTES, count * tables.MEMINFO_BYTES)


@routine
def discard_spare_rows(heap: Heap) -> None:
    """Return their pages to the system, for a heap that will never allocate again. O(rows)."""
    stop(heap)
    heap.rows.spare, first = 0, 1
    for row in range(1, heap.row_count + 1):
        if row == heap.row_count or tables.state_of(block_at(heap, row)) != tables.SPARE:
            _discard_rows(heap, first, row)
            first = row + 1
    resume(heap)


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
