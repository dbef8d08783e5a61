"""Get a new block from the heap: search for a gap, grow if there is none, and split it."""

from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.language.intrinsics import unlikely
from nballoc.kernels.alloc import thread_cache
from nballoc.kernels.heap.growth import fits_cap, grow_for, is_backed
from nballoc.kernels.heap.search import find_gap
from nballoc.kernels.heap.split import split
from nballoc.kernels.tables import Heap, Row, Thread


@kernel
def carve(heap: Heap, thread: Thread, size: int) -> Row:
    """Returns the new block, or 0."""
    if unlikely(not fits_cap(heap, size)):
        return 0
    gap = find_gap(heap, size)
    if thread_cache.should_flush_first(heap, thread, gap, size):
        gap = thread_cache.flush_and_search(heap, thread, size)
    if gap == 0:
        gap = grow_for(heap, size)
    return split(heap, gap, size) if gap != 0 and is_backed(heap, gap, size) else 0


@routine
def carve_rarely(heap: Heap, thread: Thread, size: int) -> Row:
    """`carve`, for the callers that are too rare to inline it."""
    return carve(heap, thread, size)
