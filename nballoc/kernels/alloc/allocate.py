"""Allocate one block: from the thread's cache if it can, and else by search and split.

A request's `use` is the state and kind that the block will have, and the flags below.
"""

from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.language.intrinsics import index, likely, unlikely
from nballoc.kernels import tables, threads
from nballoc.kernels.alloc import thread_cache
from nballoc.kernels.alloc.carving import carve, carve_rarely
from nballoc.kernels.alloc.slabs import pack, should_pack
from nballoc.kernels.failures import BAD_SIZE, IS_CLOSED, NO_BYTES, fail
from nballoc.kernels.heap.debugging import write_padding
from nballoc.kernels.heap.directory import STRETCH
from nballoc.kernels.heap.growth import fits_cap
from nballoc.kernels.heap.preparation import prepare_pages
from nballoc.kernels.heap.retention import discard_gaps
from nballoc.kernels.heap.rows import new_row
from nballoc.kernels.heap.shortage import fail_request
from nballoc.kernels.heap.sizes import class_of
from nballoc.kernels.recording import record_block, record_block_rarely
from nballoc.kernels.tables import Block, Heap, Row, Thread, aligned, block_at, row_of
from nballoc.kernels.threads import enter, leave, lock, this_thread, unlock

ZEROED = 1 << 16  # the block's `dirty_bytes` must say how much needs zeroing
TENTATIVE = 1 << 17  # the caller will try again, so a failure does not count
BY_ADDRESS = 1 << 18  # an array that the directory will list; it may be packed
COUNTED = 1 << 19  # an array with a meminfo; it may be packed
SMALL_PAGES = 1 << 20  # the caller's usual allocator asks for no huge pages
_STAMPED = tables.STATE_MASK | tables.DETAIL_MASK


@kernel
def allocate(heap: Heap, serial: int, nbytes: int, use: int) -> int:
    """The fast path. Returns a handle, or 0 with a failure noted. O(1)."""
    thread, size_class = this_thread(heap), class_of(nbytes)
    if enter(thread, serial) and likely(thread.heads[size_class] > 0):
        handle = _from_cache(heap, thread, size_class, nbytes, use)
        leave(thread)
        return handle
    return allocate_slowly(heap, thread, serial, nbytes, use)


@routine
def allocate_slowly(heap: Heap, thread: Thread, serial: int, nbytes: int, use: int) -> int:
    """The slow path. Returns a handle, or 0 with a failure noted. O(1) but for best fit."""
    handle = _recorded(heap, thread, serial, nbytes, use) if unlikely(heap.recording != 0) else 0
    if handle != 0:
        return handle
    thread = lock(heap, thread, serial)
    if unlikely((serial != heap.serial) | (nbytes < 0)):
        fail(BAD_SIZE if nbytes < 0 else IS_CLOSED, nbytes, 0)
    elif unlikely(heap.has_bytes == 0) and (use & tables.STATE_MASK) == tables.ARRAY:
        fail(NO_BYTES, 0, 0)
    else:
        handle = _from_slab(heap, thread, nbytes, use) or _from_heap(heap, thread, nbytes, use)
    unlock(heap, thread)
    return handle


@kernel
def _from_slab(heap: Heap, thread: Thread, nbytes: int, use: int) -> int:
    if (use & (BY_ADDRESS | COUNTED)) and should_pack(heap, nbytes):
        return pack(heap, thread, nbytes, use & COUNTED)
    return 0


@kernel
def _from_heap(heap: Heap, thread: Thread, nbytes: int, use: int) -> int:
    row = _find_block(heap, thread, nbytes, use)
    if unlikely(row == 0):
        return fail_request(heap, nbytes, use & TENTATIVE)
    handle = tables.next_handle(tables.handle_of(heap, row))
    _hand_out(thread, block_at(heap, row), handle, nbytes, use)
    if unlikely((heap.recording | heap.debug) != 0):
        watch_allocation(heap, thread, row)
    return handle


@kernel
def _find_block(heap: Heap, thread: Thread, nbytes: int, use: int) -> Row:
    """With the lock held: a block from the cache, or a new one with its pages ready, or 0."""
    if nbytes == 0:
        return _empty_block(heap)
    if nbytes > heap.largest_request:
        return 0
    row = _cached_block(heap, thread, nbytes, use)
    if row == 0:
        row = _new_block(heap, thread, nbytes, use)
        if row != 0:
            prepare_pages(heap, block_at(heap, row), use & ZEROED, use & SMALL_PAGES)
    return row


@kernel
def _cached_block(heap: Heap, thread: Thread, nbytes: int, use: int) -> Row:
    row = row_of(thread.heads[class_of(nbytes)]) if nbytes <= heap.largest_cached else index(0)
    if row != 0:
        block = block_at(heap, row)
        thread_cache.pop(thread, class_of(nbytes), block)
        if use & ZEROED:
            block.dirty_bytes = nbytes
    return row


@kernel
def _new_block(heap: Heap, thread: Thread, nbytes: int, use: int) -> Row:
    """It is rounded up to a size class where that is affordable, so that a cache can take it."""
    if thread_cache.may_round(heap, nbytes, (use & BY_ADDRESS) != 0 and nbytes < STRETCH):
        size_class, size = class_of(nbytes), thread_cache.cached_size(heap, nbytes)
    else:
        size_class, size = index(0), thread_cache.staggered(heap, nbytes)
    row = carve(heap, thread, size)
    if unlikely(row == 0) and heap.sections:
        size_class, row = index(0), _carve_at_last(heap, thread, aligned(heap, nbytes))
    if row != 0:
        thread_cache.give_class(heap, block_at(heap, row), size_class)
    return row


@routine
def _carve_at_last(heap: Heap, thread: Thread, size: int) -> Row:
    """What the threads cache may be all that is missing, or else what the gaps have committed."""
    threads.exclude_others(heap)
    thread_cache.flush_all_caches(heap)
    threads.admit_others(heap)
    row = carve_rarely(heap, thread, size)
    if row == 0 and fits_cap(heap, size):
        discard_gaps(heap)
        row = carve_rarely(heap, thread, size)
    return row


@kernel
def _empty_block(heap: Heap) -> Row:
    row = new_row(heap)
    if row != 0:
        block = block_at(heap, row)
        block.offset = block.size = 0
        tables.set_class(block, 0)
        heap.empties += 1
    return row


@kernel
def _from_cache(heap: Heap, thread: Thread, size_class: Row, nbytes: int, use: int) -> int:
    handle: int = thread.heads[size_class]
    block = block_at(heap, row_of(handle))
    thread_cache.pop(thread, size_class, block)
    _hand_out(thread, block, handle, nbytes, use)
    return handle


@kernel
def _hand_out(thread: Thread, block: Block, handle: int, nbytes: int, use: int) -> None:
    tag = thread.tag if (use & tables.STATE_MASK) == tables.PIECE else 0
    block.stamp = (handle & ~tables.ROW_MASK) | tag | (use & _STAMPED)
    block.nbytes = nbytes


@kernel
def _recorded(heap: Heap, thread: Thread, serial: int, nbytes: int, use: int) -> int:
    """A recording shuts the fast path's gate, but a cached block still needs no lock."""
    size_class = class_of(nbytes)
    is_inside = (use & ZEROED) == 0 and threads.enter_recording(thread, serial)
    if not is_inside or thread.heads[size_class] == 0:
        return 0
    record_block(heap, thread, row_of(thread.heads[size_class]), nbytes)
    handle = _from_cache(heap, thread, size_class, nbytes, use)
    leave(thread)
    return handle


@routine
def watch_allocation(heap: Heap, thread: Thread, row: Row) -> None:
    """What a recording and debug mode do with a new block."""
    block = block_at(heap, row)
    if heap.recording:
        record_block_rarely(heap, thread, row, block.nbytes)
    if heap.debug:
        write_padding(heap, block)
