"""Allocate and free one block: a short path through the thread's cache, and one slow path each."""

from nballoc.kernels.caches import pop, push, shed
from nballoc.kernels.coalesce import coalesce
from nballoc.kernels.compiler import kernel, routine
from nballoc.kernels.debugging import found_overrun, poison, write_padding
from nballoc.kernels.failures import BAD_SIZE, IS_CLOSED, fail, fail_request, remember
from nballoc.kernels.intrinsics import below, index, likely
from nballoc.kernels.pages import dirty_prefix, touch
from nballoc.kernels.placement import place, place_rarely, reclaim_caches
from nballoc.kernels.retention import limit_free_pages
from nballoc.kernels.rows import drop_row, new_row
from nballoc.kernels.sizes import class_of, class_size
from nballoc.kernels.tables import (
    CACHED,
    GENERATION_MASK,
    GENERATION_STEP,
    STATE_MASK,
    Block,
    Heap,
    Row,
    Thread,
    aligned,
    block_at,
    pin_at,
    set_state,
)
from nballoc.kernels.threads import enter, leave, lock, this_thread, unlock

# A request's `use` is the state that the block gets, its kind, and these flags.
KIND_SHIFT = 8
ZEROED = 1 << 16  # say in the block's pin how many leading bytes need zeroing
TENTATIVE = 1 << 17  # the caller will try again, so a failure does not count


@kernel
def _hand_out(heap: Heap, thread: Thread, row: Row, nbytes: int, use: int) -> int:
    block = block_at(heap, row)
    generation = block.stamp + GENERATION_STEP & GENERATION_MASK
    thread.used += aligned(heap, nbytes)
    block.stamp = generation | use & STATE_MASK
    block.nbytes, block.label, block.kind = nbytes, 0, use >> KIND_SHIFT
    return generation | row


@kernel
def _empty_block(heap: Heap) -> Row:
    row = new_row(heap)
    if row != 0:
        block = block_at(heap, row)
        block.offset = block.size = block.bin = 0
        heap.empties += 1
    return row


@kernel
def _obtain(heap: Heap, thread: Thread, nbytes: int, use: int) -> Row:
    """A block from the cache or the heap, or 0."""
    if nbytes == 0:
        return _empty_block(heap)
    if nbytes > heap.largest_request:
        return 0
    size_class, size = index(0), aligned(heap, nbytes)
    if nbytes <= heap.largest_cached:
        size_class, size = class_of(nbytes, heap.mask), class_size(nbytes, heap.mask)
        if thread.heads[size_class] != 0:
            row = pop(heap, thread, size_class)
            if use & ZEROED:
                pin_at(heap, row).dirty = nbytes
            return row
    row = place(heap, thread, size)
    if row == 0 and heap.largest_cached:
        reclaim_caches(heap)
        size_class, row = index(0), place_rarely(heap, thread, aligned(heap, nbytes))
    if row != 0:
        block = block_at(heap, row)
        block.bin = size_class
        if use & ZEROED:
            pin_at(heap, row).dirty = dirty_prefix(heap, block)
        touch(heap, block)
    return row


@routine
def take_slowly(heap: Heap, serial: int, nbytes: int, use: int) -> int:
    if nbytes < 0:
        return fail(BAD_SIZE, nbytes, 0)
    handle = 0
    thread = lock(heap, serial)
    if serial != heap.serial:
        fail(IS_CLOSED, 0, 0)
    else:
        row = _obtain(heap, thread, nbytes, use)
        if likely(row != 0):
            handle = _hand_out(heap, thread, row, nbytes, use)
            if heap.debug:
                write_padding(heap, block_at(heap, row))
        else:
            fail_request(heap, nbytes)
            heap.failures += use & TENTATIVE == 0
    unlock(heap, thread)
    return handle


@kernel
def take(heap: Heap, serial: int, nbytes: int, use: int) -> int:
    """Allocate. Returns a handle, or 0 with a failure noted. O(1) but for best fit."""
    if likely(below(nbytes - 1, heap.largest_cached)):
        thread = this_thread(heap)
        if enter(thread, serial):
            row = pop(heap, thread, class_of(nbytes, heap.mask))
            if likely(row != 0):
                handle = _hand_out(heap, thread, row, nbytes, use)
                leave(thread)
                return handle
            leave(thread)
    return take_slowly(heap, serial, nbytes, use)


@kernel
def fits_cache(heap: Heap, thread: Thread, block: Block) -> bool:
    return (block.bin != 0) & (thread.held + block.size <= heap.cache_budget)


@kernel
def keep_in_cache(heap: Heap, thread: Thread, row: Row) -> None:
    thread.used -= aligned(heap, block_at(heap, row).nbytes)
    push(heap, thread, row)


@kernel
def give_back_locked(heap: Heap, thread: Thread, row: Row) -> None:
    """Free a block that nothing refers to any more, with the lock held."""
    block = block_at(heap, row)
    if block.size == 0:
        heap.empties -= 1
        drop_row(heap, row)
        return
    if heap.debug:
        if found_overrun(heap, block):
            remember(heap)
        poison(heap, block.offset, block.size)
    if block.bin != 0 and block.size <= heap.cache_budget:
        if not fits_cache(heap, thread, block):
            shed(heap, thread, (heap.cache_budget - block.size) * 3 // 4)
        set_state(block, CACHED)
        keep_in_cache(heap, thread, row)
    else:
        thread.used -= aligned(heap, block.nbytes)
        coalesce(heap, row)
    limit_free_pages(heap)


@routine
def give_back_slowly(heap: Heap, row: Row) -> None:
    thread = lock(heap, heap.identity)  # the guest, if the heap is closed
    give_back_locked(heap, thread, row)
    unlock(heap, thread)


@kernel
def give_back(heap: Heap, row: Row) -> None:
    """Free a block that nothing refers to any more. Works on a closed heap, and cannot fail."""
    thread = this_thread(heap)
    if enter(thread, heap.identity):
        block = block_at(heap, row)
        if likely(fits_cache(heap, thread, block)):
            set_state(block, CACHED)
            keep_in_cache(heap, thread, row)
            leave(thread)
            return
        leave(thread)
    give_back_slowly(heap, row)
