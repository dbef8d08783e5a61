"""Allocations that a handle names.

A handle comes from the user, so it may be stale, forged, or in use on two threads at once.
It is good only while its row has its generation, and a thread has to swap the row's stamp
before it acts on it.
"""

from nballoc.kernels import system
from nballoc.kernels.allocation import fits_cache, give_back, give_back_slowly, keep_in_cache
from nballoc.kernels.compiler import kernel, routine
from nballoc.kernels.debugging import found_overrun
from nballoc.kernels.failures import IS_CLOSED, NO_BYTES, STALE, fail
from nballoc.kernels.intrinsics import (
    address_of,
    atomic_add,
    atomic_load,
    atomic_store,
    compare_and_swap,
    index,
    likely,
)
from nballoc.kernels.pins import start_pin
from nballoc.kernels.tables import (
    ARRAY,
    CACHED,
    PIECE,
    ROW_MASK,
    SEIZED,
    VIEWED,
    WHOLE,
    Block,
    Heap,
    block_at,
    pin_at,
)
from nballoc.kernels.threads import enter, leave, this_thread, unlock, visit

# What `free` returns.
REFUSED, FREED, FAILED = 0, 1, -1


@kernel
def _swap_stamp(heap: Heap, block: Block, old: int, new: int) -> bool:
    if likely(not heap.crowded):
        block.stamp = new
        return True
    return compare_and_swap(block, "stamp", old, new)


@kernel
def piece_state(heap: Heap, handle: int) -> int:
    """The state of a live handle's block, or 0."""
    if index(handle) >= atomic_load(heap, "row_count"):
        return 0
    state = atomic_load(block_at(heap, index(handle)), "stamp") ^ handle & ~ROW_MASK
    return state if PIECE <= state <= SEIZED else 0


@kernel
def _seize(heap: Heap, handle: int) -> int:
    """Take a piece for this thread alone. Returns the state that it had, or 0."""
    generation, attempt = handle & ~ROW_MASK, 0
    while True:
        state = piece_state(heap, handle)
        if state == 0:
            return 0
        block = block_at(heap, index(handle))
        if state != SEIZED and _swap_stamp(heap, block, generation | state, generation | SEIZED):
            return state
        attempt += 1
        system.pause(attempt)


@kernel
def _settle(heap: Heap, handle: int, state: int) -> None:
    atomic_store(block_at(heap, index(handle)), "stamp", handle & ~ROW_MASK | state)


@kernel
def drop_piece(heap: Heap, handle: int, state: int) -> bool:
    """End the life of a seized piece. Returns whether nothing refers to its block any more."""
    _settle(heap, handle, ARRAY)
    return state == PIECE or atomic_add(pin_at(heap, index(handle)), "count", -1) == 1


@routine
def free_slowly(heap: Heap, serial: int, handle: int) -> int:
    outcome, is_last = REFUSED, False
    thread = visit(heap, serial)
    if serial != heap.serial:
        outcome = FAILED + fail(IS_CLOSED, 0, 0)
    else:
        state = _seize(heap, handle)
        if state == WHOLE:
            _settle(heap, handle, WHOLE)
        elif state != 0:
            overrun = heap.debug and found_overrun(heap, block_at(heap, index(handle)))
            outcome = FAILED if overrun else FREED
            is_last = drop_piece(heap, handle, state)
    unlock(heap, thread)
    if is_last and heap.largest_cached:
        give_back(heap, index(handle))
    elif is_last:
        give_back_slowly(heap, index(handle))
    return outcome


@kernel
def free(heap: Heap, serial: int, handle: int) -> int:
    """Free a piece. Returns FREED, REFUSED, or FAILED with a failure noted."""
    if likely(heap.largest_cached != 0):
        thread = this_thread(heap)
        if enter(thread, serial):
            row, generation = index(handle), handle & ~ROW_MASK
            if likely(row < heap.row_count):
                block = block_at(heap, row)
                is_plain = (block.stamp == generation | PIECE) & fits_cache(heap, thread, block)
                if likely(is_plain) and _swap_stamp(
                    heap, block, generation | PIECE, generation | CACHED
                ):
                    keep_in_cache(heap, thread, row)
                    leave(thread)
                    return FREED
            leave(thread)
    return free_slowly(heap, serial, handle)


@routine
def pin_piece(heap: Heap, serial: int, handle: int) -> int:
    """Add a reference to a piece's pin. Returns its address, or 0 with a failure noted."""
    address = 0
    thread = visit(heap, serial)
    if serial != heap.serial:
        fail(IS_CLOSED, 0, 0)
    elif not heap.has_bytes:
        fail(NO_BYTES, 0, 0)
    else:
        state = _seize(heap, handle)
        if state == 0:
            fail(STALE, handle, 0)
        else:
            if state == PIECE:
                start_pin(heap, index(handle), 1)
            pin = pin_at(heap, index(handle))
            atomic_add(pin, "count", 1)
            _settle(heap, handle, max(state, VIEWED))
            address = address_of(pin)
    unlock(heap, thread)
    return address


@kernel
def current_offset(heap: Heap, handle: int, last_known: int) -> int:
    """Where a piece is now. `compact` moves pieces; a freed one stays where it was last seen."""
    if heap.largest_cached or piece_state(heap, handle) == 0:
        return last_known
    return block_at(heap, index(handle)).offset
