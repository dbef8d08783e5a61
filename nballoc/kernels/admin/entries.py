"""The calls that Python makes for single blocks. Each takes a heap's address and its serial."""

from nballoc.compiler.decorators import entry
from nballoc.compiler.language.intrinsics import Pair
from nballoc.compiler.runtime.meminfo import OwnedMemInfo
from nballoc.kernels.alloc.allocate import allocate
from nballoc.kernels.alloc.handles import current_offset, free_piece, piece_state, reference_piece
from nballoc.kernels.alloc.references import new_array
from nballoc.kernels.arena.bump import bump, mark, rewind
from nballoc.kernels.tables import block_at, heap_at, row_of


@entry
def allocate_piece(address: int, serial: int, nbytes: int, use: int) -> Pair:
    """The handle and offset of a new piece; the handle is 0 on failure."""
    heap = heap_at(address)
    handle = allocate(heap, serial, nbytes, use)
    return handle, block_at(heap, row_of(handle)).offset if handle != 0 else 0


@entry
def free_handle(address: int, serial: int, handle: int) -> int:
    return free_piece(heap_at(address), serial, handle)


@entry
def view_piece(address: int, serial: int, handle: int) -> OwnedMemInfo:
    return reference_piece(heap_at(address), serial, handle)


@entry
def locate_piece(address: int, handle: int, last_known: int) -> int:
    return current_offset(heap_at(address), handle, last_known)


@entry
def is_piece(address: int, handle: int) -> bool:
    return piece_state(heap_at(address), handle) != 0


@entry
def allocate_array(address: int, serial: int, nbytes: int, flags: int) -> OwnedMemInfo:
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
