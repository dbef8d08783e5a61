"""Get a block from the shared tables: search, grow if need be, split. All under the lock."""

from nballoc.kernels.caches import shed
from nballoc.kernels.compiler import kernel, routine
from nballoc.kernels.growth import grow_for
from nballoc.kernels.search import find_gap
from nballoc.kernels.split import split
from nballoc.kernels.tables import Heap, Row, Thread, block_at, thread_at
from nballoc.kernels.threads import guest

# Before a pool takes memory that it has never used, it cuts the thread's cache down to this many
# bytes plus a share of those in use. That bounds what caching adds to the footprint.
_CACHE_FLOOR = 2 << 20
_CACHE_SHARE = 8


@kernel
def place(heap: Heap, thread: Thread, size: int) -> Row:
    """A block of exactly `size` aligned bytes, or 0."""
    while True:
        row = find_gap(heap, size)
        if thread.held <= _CACHE_FLOOR:
            break
        keep = _CACHE_FLOOR + (heap.taken - thread.held) // _CACHE_SHARE
        if thread.held <= keep or (row != 0 and block_at(heap, row).offset + size <= heap.high):
            break
        shed(heap, thread, keep * 3 // 4)
    if row == 0:
        row = grow_for(heap, size)
    return split(heap, row, size) if row != 0 else row


@routine
def place_rarely(heap: Heap, thread: Thread, size: int) -> Row:
    """`place`, for the callers that are too rare to inline it."""
    return place(heap, thread, size)


@routine
def empty_caches(heap: Heap) -> None:
    """With the threads halted, return every cached block to the heap."""
    shed(heap, guest(heap), 0)
    address = heap.threads
    while address != 0:
        shed(heap, thread_at(address), 0)
        address = thread_at(address).next
