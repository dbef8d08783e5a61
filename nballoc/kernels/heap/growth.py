"""Grow the device or one block in place, and shrink a block. Nothing moves."""

from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.language.intrinsics import index
from nballoc.kernels import tables
from nballoc.kernels.events import GROW, post_event
from nballoc.kernels.heap.coalesce import absorb, coalesce_rarely
from nballoc.kernels.heap.directory import ENTRY_BYTES, STRETCH
from nballoc.kernels.heap.rows import drop_row, link_before, new_row
from nballoc.kernels.heap.sections import commit_sections
from nballoc.kernels.heap.split import split
from nballoc.kernels.ranges import commit_range
from nballoc.kernels.tables import GAP, SECTION, Heap, Row, block_at, state_of


@kernel
def gap_at_end(heap: Heap) -> int:
    """The size of the gap that new space would merge with."""
    last = block_at(heap, block_at(heap, 0).prev)
    return last.size if state_of(last) == GAP else 0


@kernel
def live_bytes(heap: Heap) -> int:
    """What counts against the limit."""
    return heap.allocated - heap.inherited - heap.slabs.vacant


@kernel
def fits_cap(heap: Heap, size: int) -> bool:
    return size <= heap.limit - live_bytes(heap)


@kernel
def is_backed(heap: Heap, gap: Row, size: int) -> bool:
    """Commit the front of a gap, if it is not yet. Returns whether that succeeded."""
    offset = block_at(heap, gap).offset
    return offset + size <= heap.pages.clean_from or commit_sections(heap, offset, size) != 0


@kernel
def _commit(heap: Heap, size: int) -> bool:
    """Commit the tables that describe so many bytes, and then the bytes."""
    entries, words = (size // STRETCH + 1) * ENTRY_BYTES, size // tables.PAGE // 64 + 2
    if heap.directory and not commit_range(heap, tables.DIRECTORY, heap.directory, entries):
        return False
    if not heap.page_map:
        return True
    if not commit_range(heap, tables.PAGE_MAP, heap.page_map, 8 * words):
        return False
    if not heap.sections:
        return commit_range(heap, tables.DEVICE, heap.base, size) != 0
    if not commit_range(heap, tables.SECTIONS, heap.sections, size // SECTION + 1):
        return False
    return commit_sections(heap, heap.size, size - heap.size) != 0


@routine
def grow_device(heap: Heap, size: int) -> int:
    """Make the device `size` bytes, if it is smaller. Returns 0 if the system refuses."""
    extra = size - heap.size
    if extra <= 0:
        return 1
    row = new_row(heap)
    if row == 0:
        return 0
    if not _commit(heap, size):
        drop_row(heap, row)
        return 0
    block = block_at(heap, row)
    block.offset, block.size = heap.size, extra
    link_before(heap, row, 0)
    heap.size = size
    heap.allocated += extra
    coalesce_rarely(heap, row)
    post_event(heap, GROW, extra)
    return 1


@kernel
def grow_for(heap: Heap, size: int) -> Row:
    """Grow by the fewest whole steps that leave `size` bytes at the end, or else up to the limit.

    A pool grows by just enough for a large block. A gap behind it would attract small blocks, and
    those would keep its place from merging with the next one. Returns the gap, or 0.
    """
    missing, room = size - gap_at_end(heap), heap.growth.span - heap.size
    if not heap.growth.is_allowed or missing > room:
        return 0
    if missing <= heap.limit - heap.size:
        room = min(room, heap.limit - heap.size)
    step = 1 if heap.sections and size >= heap.growth.step else heap.growth.step
    if not grow_device(heap, heap.size + min(((missing - 1) // step + 1) * step, room)):
        return 0
    return block_at(heap, 0).prev


@routine
def extend(heap: Heap, row: Row, size: int) -> int:
    """Lengthen a block without a class to `size` bytes. Returns 0 if there is no room.

    [row][   gap   ] -> [   row   ][gap]
    """
    block = block_at(heap, row)
    missing = size - block.size
    if not fits_cap(heap, missing):
        return 0
    after = block_at(heap, block.next)
    is_gap = state_of(after) == GAP
    if not (is_gap and after.size >= missing):
        at_end = block.next == 0 or (is_gap and after.next == 0)
        if not at_end or grow_for(heap, missing) == 0:
            return 0
    front = split(heap, block.next, missing) if is_backed(heap, block.next, missing) else 0
    if front == 0:
        return 0
    block.size += absorb(heap, index(front))
    return 1


@routine
def shorten(heap: Heap, row: Row, size: int) -> None:
    """Give back all of a block past `size` bytes, unless the tables are full.

    [    row    ] -> [row][ gap ]
    """
    block = block_at(heap, row)
    rest = new_row(heap) if size < block.size else index(0)
    if rest != 0:
        tail = block_at(heap, rest)
        tail.offset, tail.size = block.offset + size, block.size - size
        block.size = size
        link_before(heap, rest, block.next)
        coalesce_rarely(heap, rest)
