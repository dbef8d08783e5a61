"""Deallocate one block: into the thread's cache if it fits, and else coalesce it into a gap."""

from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.language.intrinsics import likely, unlikely
from nballoc.kernels.alloc.slabs import unpack
from nballoc.kernels.alloc.thread_cache import drop_class, fits, flush_cache, push
from nballoc.kernels.heap.coalesce import coalesce
from nballoc.kernels.heap.debugging import inspect_and_poison
from nballoc.kernels.heap.large import LARGE, retire_large_block
from nballoc.kernels.heap.retention import limit_free_pages, note_freed_size, relieve
from nballoc.kernels.heap.rows import drop_row
from nballoc.kernels.recording import record_block, record_block_rarely
from nballoc.kernels.tables import (
    INHERITED,
    Heap,
    Row,
    Thread,
    block_at,
    class_in,
    handle_of,
    row_of,
)
from nballoc.kernels.threads import (
    enter,
    enter_recording,
    leave,
    lock,
    set_cache_budget,
    this_thread,
    unlock,
)


@kernel
def deallocate(heap: Heap, handle: int) -> None:
    """The fast path, for a block that nothing refers to any more. O(1).

    It cannot fail, and works on a closed heap too.
    """
    thread, row = this_thread(heap), row_of(handle)
    if enter(thread, heap.identity):
        block = block_at(heap, row)
        if fits(heap, thread, block, block.stamp):
            push(thread, block, handle)
            leave(thread)
            return
    deallocate_slowly(heap, thread, handle)


@routine
def deallocate_slowly(heap: Heap, thread: Thread, handle: int) -> None:
    """The slow path. O(1) but for best fit."""
    if unlikely(heap.recording != 0) and _recorded(heap, thread, row_of(handle)):
        return
    thread = lock(heap, thread, heap.identity)  # the guest, if the heap is closed
    if likely(handle >= 0):
        return_block(heap, thread, row_of(handle))
    else:
        unpack(heap, handle)
    if unlikely(limit_free_pages(heap)):  # cached blocks may be what keeps the gaps small
        flush_cache(heap, thread, 0)
        relieve(heap)
    unlock(heap, thread)


@kernel
def return_block(heap: Heap, thread: Thread, row: Row) -> None:
    """With the lock held, make room for the block in the cache, or coalesce it."""
    block = block_at(heap, row)
    note_freed_size(heap, block)
    if unlikely((heap.recording | heap.debug) != 0):
        _watch_deallocation(heap, thread, row)
    if unlikely(block.size == 0):
        heap.empties -= 1
        drop_row(heap, row)
    elif class_in(block.stamp) != 0 and block.size <= heap.cache_budget:
        if unlikely(not fits(heap, thread, block, block.stamp)):
            set_cache_budget(heap)
            flush_cache(heap, thread, (heap.cache_budget - block.size) * 3 // 4)
        push(thread, block, handle_of(heap, row))
    else:
        drop_class(heap, block)
        if unlikely((block.stamp & INHERITED) != 0):
            heap.inherited -= block.size
        if unlikely(block.size >= LARGE) and heap.sections:
            retire_large_block(heap, block)
        coalesce(heap, row)


@kernel
def _recorded(heap: Heap, thread: Thread, row: Row) -> bool:
    """A recording shuts the fast path's gate, but caching a block still needs no lock."""
    block = block_at(heap, row)
    if not (enter_recording(thread, heap.identity) and fits(heap, thread, block, block.stamp)):
        return False
    record_block(heap, thread, row, ~block.nbytes)
    push(thread, block, handle_of(heap, row))
    leave(thread)
    return True


@routine
def _watch_deallocation(heap: Heap, thread: Thread, row: Row) -> None:
    block = block_at(heap, row)
    if heap.recording and not (block.stamp & INHERITED):
        record_block_rarely(heap, thread, row, ~block.nbytes)
    if heap.debug:
        inspect_and_poison(heap, block)
