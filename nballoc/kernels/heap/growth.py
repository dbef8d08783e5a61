"""Grow the device or one block in place, or say why not, and shrink a block. Nothing moves."""

from nballoc import system
from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.intrinsics import index
from nballoc.kernels import tables
from nballoc.kernels.events import FAILURE, GROW, post_event
from nballoc.kernels.failures import FRAGMENTATION, GROWTH_DISABLED, LIMIT, SYSTEM, fail
from nballoc.kernels.heap.coalesce import absorb, coalesce_rarely
from nballoc.kernels.heap.rows import drop_row, link_before, new_row
from nballoc.kernels.heap.search import largest_gap
from nballoc.kernels.heap.split import split
from nballoc.kernels.ranges import commit_range
from nballoc.kernels.tables import GAP, Heap, Row, block_at, set_class, state_of


@kernel
def gap_at_end(heap: Heap) -> int:
    """The size of the gap that new space would merge with."""
    last = block_at(heap, block_at(heap, 0).prev)
    return last.size if state_of(last) == GAP else 0


@kernel
def _commit(heap: Heap, size: int) -> bool:
    map_bytes = 8 * (size // tables.PAGE // 64 + 2)
    if not commit_range(heap, tables.PAGE_MAP, heap.page_map, map_bytes):
        return False
    return commit_range(heap, tables.DEVICE, heap.base, size) != 0


@routine
def grow_device(heap: Heap, size: int) -> int:
    """Make the device `size` bytes, if it is smaller. Returns 0 if the system refuses."""
    extra = size - heap.size
    if extra <= 0:
        return 1
    row = new_row(heap)
    if row == 0:
        return 0
    if heap.page_map and not _commit(heap, size):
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

    Returns that gap, or 0.
    """
    missing, room = size - gap_at_end(heap), heap.limit - heap.size
    if not heap.may_grow or missing > room:
        return 0
    steps = (missing - 1) // heap.step + 1
    if not grow_device(heap, heap.size + min(steps * heap.step, room)):
        return 0
    return block_at(heap, 0).prev


@routine
def extend(heap: Heap, row: Row, size: int) -> int:
    """Lengthen a block to `size` bytes. Returns 0, and changes no block, if there is no room.

    [row][   gap   ] -> [   row   ][gap]
    """
    block = block_at(heap, row)
    missing = size - block.size
    after = block_at(heap, block.next)
    is_gap = state_of(after) == GAP
    if not (is_gap and after.size >= missing):
        at_end = block.next == 0 or (is_gap and after.next == 0)
        if not at_end or grow_for(heap, missing) == 0:
            return 0
    front = split(heap, block.next, missing)
    if front == 0:
        return 0
    block.size += absorb(heap, index(front))
    set_class(block, 0)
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


@kernel
def _shortage(heap: Heap, nbytes: int) -> int:
    if nbytes > heap.limit:
        return LIMIT
    size, room = tables.aligned(heap, nbytes), heap.limit - heap.size
    if nbytes > heap.largest_request or size <= largest_gap(heap):
        return SYSTEM
    if size <= gap_at_end(heap) + room:
        return SYSTEM if heap.may_grow else GROWTH_DISABLED
    return FRAGMENTATION if size <= heap.limit - heap.allocated else LIMIT


@routine
def fail_request(heap: Heap, nbytes: int, is_tentative: int) -> int:
    """Note why no gap could be had. Call it under the lock. Returns 0."""
    if not is_tentative:
        heap.failures += 1
        post_event(heap, FAILURE, nbytes)
    failure = tables.failure_at(system.thread_record())
    failure.largest_gap, failure.limit = largest_gap(heap), heap.limit
    return fail(_shortage(heap, nbytes), nbytes, heap.size - heap.allocated)
