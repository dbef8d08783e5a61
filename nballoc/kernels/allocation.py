"""Allocate and free one block: a short path through the thread's cache, and the rest locked."""

from typing import Any

import numpy as np

from nballoc.kernels.caches import cached_size, fits, pop, push, shed
from nballoc.kernels.coalesce import coalesce
from nballoc.kernels.compiler import kernel, routine
from nballoc.kernels.debugging import inspect_and_poison, write_padding
from nballoc.kernels.failures import BAD_SIZE, IS_CLOSED, NO_BYTES, fail, fail_request
from nballoc.kernels.intrinsics import Pair, index, likely, prefetch
from nballoc.kernels.log import log_block, log_block_rarely
from nballoc.kernels.pages import dirty_prefix, touch
from nballoc.kernels.placement import empty_caches, place, place_rarely
from nballoc.kernels.retention import limit_free_pages
from nballoc.kernels.rows import drop_row, new_row
from nballoc.kernels.sizes import class_of
from nballoc.kernels.tables import (
    ARRAY,
    DETAIL_MASK,
    GENERATION_STEP,
    NAME_MASK,
    ROW_MASK,
    STATE_MASK,
    Block,
    Heap,
    Row,
    Thread,
    aligned,
    block_at,
    class_in,
    pin_at,
    row_of,
    set_class,
    set_state,
)
from nballoc.kernels.threads import (
    admit_others,
    enter,
    enter_logging,
    exclude_others,
    guest,
    leave,
    lock,
    this_thread,
    unlock,
)

# A request's `use` is the low half of the block's new stamp, and these flags.
ZEROED = 1 << 16  # say in the block's pin how many leading bytes need zeroing
TENTATIVE = 1 << 17  # the caller will try again, so a failure does not count


@kernel
def _hand_out(row: Row, block: Block, nbytes: int, use: int) -> int:
    name = block.stamp + GENERATION_STEP & NAME_MASK
    block.stamp = name | use & (STATE_MASK | DETAIL_MASK)
    block.nbytes = nbytes
    return name | row


@kernel
def _empty_block(heap: Heap) -> Row:
    row = new_row(heap)
    if row != 0:
        block = block_at(heap, row)
        block.offset = block.size = 0
        set_class(block, 0)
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
        size_class, size = class_of(nbytes), cached_size(heap, nbytes)
        row = thread.heads[size_class]
        if row != 0:
            pop(thread, size_class, block_at(heap, row))
            if use & ZEROED:
                pin_at(heap, row).dirty = nbytes
            return row
    row = place(heap, thread, size)
    if row == 0 and heap.largest_cached:
        exclude_others(heap)
        empty_caches(heap)
        admit_others(heap)
        size_class, row = index(0), place_rarely(heap, thread, aligned(heap, nbytes))
    if row != 0:
        block = block_at(heap, row)
        set_class(block, size_class)
        if use & ZEROED:
            pin_at(heap, row).dirty = dirty_prefix(heap, block)
        touch(heap, block)
    return row


@routine
def watch_allocation(heap: Heap, thread: Thread, row: Row) -> None:
    """What a recording and debug mode do with a new block."""
    block = block_at(heap, row)
    if heap.log:
        log_block_rarely(heap, thread, row, block.nbytes)
    if heap.debug:
        write_padding(heap, block)


@routine
def _watch_free(heap: Heap, thread: Thread, row: Row) -> None:
    block = block_at(heap, row)
    if heap.log:
        log_block_rarely(heap, thread, row, ~block.nbytes)
    if heap.debug:
        inspect_and_poison(heap, block)


@routine
def take_locked(heap: Heap, thread: Thread, serial: int, nbytes: int, use: int) -> int:
    handle = 0
    thread = lock(heap, thread, serial)
    if not likely((serial == heap.serial) & (nbytes >= 0)):
        fail(BAD_SIZE if nbytes < 0 else IS_CLOSED, nbytes, 0)
    elif not likely(heap.has_bytes != 0) and use & STATE_MASK == ARRAY:
        fail(NO_BYTES, 0, 0)
    else:
        row = _obtain(heap, thread, nbytes, use)
        if likely(row != 0):
            handle = _hand_out(row, block_at(heap, row), nbytes, use)
            if not likely(heap.log | heap.debug == 0):
                watch_allocation(heap, thread, row)
        else:
            fail_request(heap, nbytes, use & TENTATIVE)
    unlock(heap, thread)
    return handle


@kernel
def _take_cached(heap: Heap, thread: Thread, size_class: Row, nbytes: int, use: int) -> int:
    row = thread.heads[size_class]
    block = block_at(heap, row)
    prefetch(block_at(heap, block.right))
    pop(thread, size_class, block)
    return _hand_out(row, block, nbytes, use)


@routine
def _take_slowly(heap: Heap, thread: Thread, serial: int, nbytes: int, use: int) -> int:
    """For a thread that has found its gate shut, as it is during a recording."""
    size_class = class_of(nbytes)
    if enter_logging(thread, serial) and thread.heads[size_class] != 0:
        log_block(heap, thread, thread.heads[size_class], nbytes)
        handle = _take_cached(heap, thread, size_class, nbytes, use)
        leave(thread)
        return handle
    return take_locked(heap, thread, serial, nbytes, use)


@kernel
def take_with_row(heap: Heap, serial: int, nbytes: int, use: int) -> Pair:
    """`take`, and the row. That arrives from memory a few cycles before the handle does."""
    thread, size_class = this_thread(heap), class_of(nbytes)
    if not enter(thread, serial):
        handle = _take_slowly(heap, thread, serial, nbytes, use)
    elif likely(thread.heads[size_class] != 0):
        row: Any = np.int64(thread.heads[size_class])
        handle = _take_cached(heap, thread, size_class, nbytes, use)
        leave(thread)
        return handle, row
    else:
        handle = take_locked(heap, thread, serial, nbytes, use)
    return handle, handle & ROW_MASK


@kernel
def take(heap: Heap, serial: int, nbytes: int, use: int) -> int:
    """Allocate. Returns a handle, or 0 with a failure noted. O(1) but for best fit."""
    return take_with_row(heap, serial, nbytes, use)[0]


@kernel
def give_back_locked(heap: Heap, thread: Thread, row: Row) -> None:
    """Free a block that nothing refers to any more, with the lock held."""
    block = block_at(heap, row)
    if not likely(heap.log | heap.debug == 0):
        _watch_free(heap, thread, row)
    if not likely(block.size != 0):
        heap.empties -= 1
        drop_row(heap, row)
    elif class_in(block.stamp) != 0 and block.size <= heap.cache_budget:
        if not likely(fits(heap, thread, block, block.stamp)):
            shed(heap, thread, (heap.cache_budget - block.size) * 3 // 4)
        push(thread, row, block, block.stamp)
    else:
        coalesce(heap, row)
    limit_free_pages(heap)


@routine
def give_back_rarely(heap: Heap, row: Row) -> None:
    """`give_back_locked`, for the callers that are too rare to inline it."""
    give_back_locked(heap, guest(heap), row)


@routine
def _lock_and_give_back(heap: Heap, thread: Thread, row: Row) -> None:
    thread = lock(heap, thread, heap.identity)  # the guest, if the heap is closed
    give_back_locked(heap, thread, row)
    unlock(heap, thread)


@kernel
def give_back_inside(heap: Heap, thread: Thread, row: Row, block: Block, name: int) -> None:
    """`give_back` for a thread that has entered, which leaves. `name` is a stamp or a handle."""
    if likely(fits(heap, thread, block, name)):
        push(thread, row, block, name)
        leave(thread)
    else:
        set_state(block, ARRAY)  # no handle may name it while this thread waits for the lock
        _lock_and_give_back(heap, thread, row)


@routine
def _give_back_slowly(heap: Heap, thread: Thread, row: Row) -> None:
    block = block_at(heap, row)
    if enter_logging(thread, heap.identity) and likely(fits(heap, thread, block, block.stamp)):
        log_block(heap, thread, row, ~block.nbytes)
        push(thread, row, block, block.stamp)
        leave(thread)
    else:
        _lock_and_give_back(heap, thread, row)


@kernel
def give_back(heap: Heap, handle: int) -> None:
    """Free a block that nothing refers to any more. Works on a closed heap, and cannot fail."""
    thread, row = this_thread(heap), row_of(handle)
    if enter(thread, heap.identity):
        give_back_inside(heap, thread, row, block_at(heap, row), handle)
    else:
        _give_back_slowly(heap, thread, row)
