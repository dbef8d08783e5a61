"""Allocations that a handle names.

A handle comes from the user, so it may be stale, forged, or in use on two threads at once.
It is good only while its row has its generation, and a thread has to swap the row's stamp
before it acts on it. `kernels/tags.py` has the exception for a thread's own pieces.
"""

from nballoc import system
from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.language.addresses import address_of
from nballoc.compiler.language.atomics import (
    atomic_add,
    atomic_load,
    atomic_store,
    compare_and_swap,
)
from nballoc.compiler.language.intrinsics import likely
from nballoc.compiler.runtime.meminfo import IS_PIECE
from nballoc.kernels import tables, threads
from nballoc.kernels.alloc.deallocate import deallocate, deallocate_slowly
from nballoc.kernels.alloc.references import start_meminfo
from nballoc.kernels.alloc.thread_cache import fits, push
from nballoc.kernels.failures import IS_CLOSED, NO_BYTES, STALE, fail
from nballoc.kernels.heap.debugging import found_overrun
from nballoc.kernels.recording import record_block
from nballoc.kernels.tables import Heap, Thread, block_at, meminfo_at, row_of, set_state
from nballoc.kernels.tags import is_anothers, renew_tag, tagger_of
from nballoc.kernels.threads import this_thread, unlock

# What `free_piece` returns.
REFUSED, FREED, FAILED = 0, 1, -1
_ANOTHERS = -1  # what `_claim` returns for a piece with another thread's tag


@kernel
def _tagged_state_for(handle: int, stamp: int) -> int:
    """The tag and the state in a stamp, or no valid state if the generations differ."""
    return (stamp ^ handle ^ row_of(handle)) & ~tables.DETAIL_MASK


@kernel
def _state_for(handle: int, stamp: int) -> int:
    return _tagged_state_for(handle, stamp) & ~tables.TAG_MASK


@kernel
def piece_state(heap: Heap, handle: int) -> int:
    """The state of a live handle's block, or 0."""
    if row_of(handle) >= atomic_load(heap, "row_count"):
        return 0
    state = _state_for(handle, atomic_load(block_at(heap, row_of(handle)), "stamp"))
    return state if tables.PIECE <= state <= tables.CLAIMED else 0


@kernel
def _claim(heap: Heap, thread: Thread, handle: int) -> int:
    """Claim a piece for this thread alone. Returns the state that it had, 0 or _ANOTHERS."""
    attempt = 0
    while piece_state(heap, handle) != 0:
        block = block_at(heap, row_of(handle))
        stamp = atomic_load(block, "stamp")
        state, claimed = _state_for(handle, stamp), (stamp & ~tables.STATE_MASK) | tables.CLAIMED
        if tables.PIECE <= state < tables.CLAIMED:
            if not heap.crowded:
                block.stamp = claimed
                return state
            if state == tables.PIECE and is_anothers(heap, thread, stamp):
                return _ANOTHERS
            if compare_and_swap(block, "stamp", stamp, claimed):
                return state
        attempt += 1
        system.pause(attempt)
    return 0


@routine
def _withdraw_tag(heap: Heap, handle: int) -> None:
    """For a thread that is not inside."""
    threads.stop(heap)
    stamp = block_at(heap, row_of(handle)).stamp
    if is_anothers(heap, this_thread(heap), stamp):
        tagger_of(heap, stamp).lost_tags += 1
        renew_tag(heap, tagger_of(heap, stamp))
    threads.resume(heap)


@routine
def _enter_and_claim(heap: Heap, serial: int, handle: int) -> int:
    """Like `_claim`, or 0 if the heap is closed. Either way it ends with `unlock`."""
    while True:
        thread = threads.enter_or_lock(heap, serial)
        state = _claim(heap, thread, handle) if serial == heap.serial else 0
        if state != _ANOTHERS:
            return state
        unlock(heap, thread)
        _withdraw_tag(heap, handle)


@kernel
def _settle(heap: Heap, handle: int, state: int) -> None:
    block = block_at(heap, row_of(handle))
    atomic_store(block, "stamp", (block.stamp & ~tables.STATE_MASK) | state)


@kernel
def drop_piece(heap: Heap, handle: int, state: int) -> bool:
    """End the life of a claimed piece. Returns whether nothing refers to its block any more."""
    _settle(heap, handle, tables.ARRAY)
    return (
        state == tables.PIECE or atomic_add(meminfo_at(heap, row_of(handle)), "refcount", -1) == 1
    )


@routine
def _free_any(heap: Heap, serial: int, handle: int) -> int:
    outcome, is_last = REFUSED, False
    state = _enter_and_claim(heap, serial, handle)
    if serial != heap.serial:
        outcome = FAILED + fail(IS_CLOSED, 0, 0)
    elif state == tables.WHOLE:
        _settle(heap, handle, tables.WHOLE)
    elif state != 0:
        overrun = heap.debug and found_overrun(heap, block_at(heap, row_of(handle)))
        outcome = FAILED if overrun else FREED
        is_last = drop_piece(heap, handle, state)
    unlock(heap, this_thread(heap))
    if is_last:
        deallocate(heap, handle)
    return outcome


@routine
def _free_slowly(heap: Heap, thread: Thread, serial: int, handle: int) -> int:
    """The common case again, for a piece without a current tag, or during a recording."""
    row = row_of(handle)
    if threads.enter_either(thread, serial) and likely(row < atomic_load(heap, "row_count")):
        block = block_at(heap, row)
        stamp = atomic_load(block, "stamp")
        if (
            likely(_state_for(handle, stamp) == tables.PIECE)
            and fits(heap, thread, block, handle)
            and (
                not heap.crowded
                or _tagged_state_for(handle, stamp) == thread.own_piece
                or (
                    not is_anothers(heap, thread, stamp)
                    and compare_and_swap(block, "stamp", stamp, stamp ^ tables.PIECE ^ tables.ARRAY)
                )
            )
        ):
            if heap.recording:
                record_block(heap, thread, row, ~block.nbytes)
            push(thread, block, handle)
            threads.leave(thread)
            return FREED
    return _free_any(heap, serial, handle)


@kernel
def free_piece(heap: Heap, serial: int, handle: int) -> int:
    """Free a piece. Returns FREED, REFUSED, or FAILED with a failure noted."""
    thread, row = this_thread(heap), row_of(handle)
    if threads.enter(thread, serial) and likely(row < atomic_load(heap, "row_count")):
        block = block_at(heap, row)
        if likely(_tagged_state_for(handle, block.stamp) == thread.own_piece):
            if fits(heap, thread, block, handle):
                push(thread, block, handle)
                threads.leave(thread)
            else:
                # No handle may name it while this waits for the lock.
                set_state(block, tables.ARRAY)
                deallocate_slowly(heap, thread, handle)
            return FREED
    return _free_slowly(heap, thread, serial, handle)


@routine
def reference_piece(heap: Heap, serial: int, handle: int) -> int:
    """Add a reference to a piece's meminfo. Returns its address, or 0 with a failure noted."""
    if not heap.has_bytes and serial == heap.serial:
        return fail(NO_BYTES, 0, 0)
    address, state = 0, _enter_and_claim(heap, serial, handle)
    if serial != heap.serial:
        fail(IS_CLOSED, 0, 0)
    elif state == 0:
        fail(STALE, handle, 0)
    else:
        if state == tables.PIECE:
            start_meminfo(heap, row_of(handle), handle, block_at(heap, row_of(handle)).nbytes)
        meminfo = meminfo_at(heap, row_of(handle))
        if state == tables.WHOLE:
            meminfo.size = heap.size
        meminfo.watchers |= IS_PIECE
        atomic_add(meminfo, "refcount", 1)
        _settle(heap, handle, max(state, tables.VIEWED))
        address = address_of(meminfo)
    unlock(heap, this_thread(heap))
    return address


@kernel
def current_offset(heap: Heap, handle: int, last_known: int) -> int:
    """Where a piece is now. `compact` moves pieces; a freed one stays where it was last seen."""
    if heap.sections or piece_state(heap, handle) == 0:
        return last_known
    return block_at(heap, row_of(handle)).offset
