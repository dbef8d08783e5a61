"""A pool's thread caches: for each size class, a stack of free blocks that skipped the heap."""

from nballoc.kernels.coalesce import release
from nballoc.kernels.compiler import kernel, routine
from nballoc.kernels.intrinsics import index, likely
from nballoc.kernels.tables import CLASS_COUNT, Heap, Row, Thread, block_at


@kernel
def pop(heap: Heap, thread: Thread, size_class: Row) -> Row:
    """The block that was cached last, or 0. O(1)."""
    row = thread.heads[size_class]
    if likely(row != 0):
        block = block_at(heap, row)
        thread.heads[size_class] = block.right
        thread.held -= block.size
    return row


@kernel
def push(heap: Heap, thread: Thread, row: Row) -> None:
    block = block_at(heap, row)
    size_class = block.bin
    thread.held += block.size
    block.right = thread.heads[size_class]
    thread.heads[size_class] = row


@routine
def shed(heap: Heap, thread: Thread, keep: int) -> None:
    """Return cached blocks to the heap until at most `keep` bytes are left.

    Large blocks go first: they cost the least time for each byte.
    """
    size_class = CLASS_COUNT - 1
    while thread.held > keep and size_class > 0:
        if thread.heads[index(size_class)] == 0:
            size_class -= 1
        else:
            release(heap, pop(heap, thread, size_class))
