"""Arrays on a block. The pin counts them, and the last one to die frees the block."""

from nballoc.kernels.allocation import ZEROED, give_back, take, take_locked, take_with_row
from nballoc.kernels.compiler import kernel, routine
from nballoc.kernels.intrinsics import address_of, fill_bytes, index, likely
from nballoc.kernels.pages import zero_bytes
from nballoc.kernels.tables import (
    ARRAY,
    NRT_OFFSET,
    ROW_MASK,
    Heap,
    Pin,
    Row,
    block_at,
    pin_at,
    row_of,
)
from nballoc.kernels.threads import this_thread

# Up to here it is cheaper to zero a block than to ask whether its pages are fresh.
_ALWAYS_FILL = 32 << 10


@kernel
def start_pin(heap: Heap, row: Row, handle: int, nbytes: int) -> Pin:
    """A pin with one reference."""
    pin, data = pin_at(heap, row), heap.base + block_at(heap, row).offset
    if not likely(pin.data == data):  # a block from the cache has usually been an array before
        pin.data, pin.allocator = data, address_of(heap) + NRT_OFFSET
    pin.count, pin.size, pin.handle = 1, nbytes, handle
    return pin


@routine
def on_last_reference(pin: Pin, heap: Heap) -> None:
    """Numba calls this, on any thread, with or without the GIL."""
    give_back(heap, pin.handle)


@routine
def take_zeroed(heap: Heap, serial: int, nbytes: int, use: int) -> int:
    """`take`, with the bytes set to zero. Pages that are known to be fresh stay untouched."""
    small = nbytes <= _ALWAYS_FILL
    if small:
        handle = take(heap, serial, nbytes, use)
    else:
        handle = take_locked(heap, this_thread(heap), serial, nbytes, use | ZEROED)
    if handle != 0:
        address = heap.base + block_at(heap, row_of(handle)).offset
        if small:
            fill_bytes(address, 0, nbytes)
        else:
            zero_bytes(heap, address, min(nbytes, pin_at(heap, row_of(handle)).dirty))
    return handle


@kernel
def new_array(heap: Heap, serial: int, nbytes: int, flags: int) -> int:
    """The address of a pin that holds one reference, or 0 with a failure noted."""
    if flags & ZEROED:
        handle = take_zeroed(heap, serial, nbytes, ARRAY | flags & ~ZEROED)
        row = handle & ROW_MASK
    else:
        handle, row = take_with_row(heap, serial, nbytes, ARRAY | flags)
    return address_of(start_pin(heap, index(row), handle, nbytes)) if likely(handle != 0) else 0
