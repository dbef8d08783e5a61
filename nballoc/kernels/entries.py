"""The calls that Python makes for single blocks. Each takes a heap's address and its serial."""

from nballoc.kernels.allocation import take
from nballoc.kernels.bumps import bump, mark, rewind
from nballoc.kernels.compiler import entry
from nballoc.kernels.intrinsics import OwnedPin, Pair
from nballoc.kernels.pieces import current_offset, free, piece_state, pin_piece
from nballoc.kernels.pins import new_array
from nballoc.kernels.tables import block_at, heap_at, row_of


@entry
def take_piece(address: int, serial: int, nbytes: int, use: int) -> Pair:
    """The handle and offset of a new piece; the handle is 0 on failure."""
    heap = heap_at(address)
    handle = take(heap, serial, nbytes, use)
    return handle, block_at(heap, row_of(handle)).offset if handle != 0 else 0


@entry
def free_piece(address: int, serial: int, handle: int) -> int:
    return free(heap_at(address), serial, handle)


@entry
def view_piece(address: int, serial: int, handle: int) -> OwnedPin:
    return pin_piece(heap_at(address), serial, handle)


@entry
def locate_piece(address: int, handle: int, last_known: int) -> int:
    return current_offset(heap_at(address), handle, last_known)


@entry
def is_piece(address: int, handle: int) -> bool:
    return piece_state(heap_at(address), handle) != 0


@entry
def take_array(address: int, serial: int, nbytes: int, flags: int) -> OwnedPin:
    return new_array(heap_at(address), serial, nbytes, flags)


@entry
def bump_stack(address: int, serial: int, nbytes: int, flags: int) -> int:
    return bump(heap_at(address), serial, nbytes, flags)


@entry
def mark_stack(address: int, serial: int) -> int:
    return mark(heap_at(address), serial)


@entry
def rewind_stack(address: int, serial: int, name: int) -> int:
    return rewind(heap_at(address), serial, name)
