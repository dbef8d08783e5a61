"""A pool's thread caches: for each size class, a stack of free blocks that skipped the heap."""

from nballoc.kernels.coalesce import release
from nballoc.kernels.compiler import kernel, routine
from nballoc.kernels.intrinsics import index
from nballoc.kernels.sizes import class_of, class_size
from nballoc.kernels.tables import (
    CACHED,
    NAME_MASK,
    Block,
    Heap,
    Row,
    Thread,
    aligned,
    block_at,
    class_in,
)

_LEAST_STAGGERED = 16 << 10


@kernel
def cached_size(heap: Heap, nbytes: int) -> int:
    """The size of the blocks in the class of this request.

    A large class is a whole number of pages. Arrays that all start at one place in a page compete
    for the same lines of the processor's cache, so each block is made a few lines longer.
    """
    size = class_size(nbytes)
    return aligned(heap, size) + (heap.stagger if size >= _LEAST_STAGGERED else 0)


@kernel
def pop(thread: Thread, size_class: Row, block: Block) -> None:
    """Take `block`, the one that was cached last, off its stack."""
    following, size = block.right, block.size
    thread.heads[size_class] = following
    thread.held -= size


@kernel
def fits(heap: Heap, thread: Thread, block: Block, name: int) -> bool:
    """`name` is the block's stamp or handle."""
    return (class_in(name) != 0) & (thread.held + block.size <= heap.cache_budget)


@kernel
def push(thread: Thread, row: Row, block: Block, name: int) -> None:
    size_class, held = class_in(name), thread.held + block.size
    block.right = thread.heads[size_class]
    block.stamp = name & NAME_MASK | CACHED
    thread.heads[size_class] = row
    thread.held = held


@routine
def shed(heap: Heap, thread: Thread, keep: int) -> None:
    """Return cached blocks to the heap until at most `keep` bytes are left.

    Large blocks go first: they cost the least time for each byte.
    """
    size_class = class_of(max(heap.largest_cached, 1))
    while thread.held > keep and size_class > 0:
        row = thread.heads[size_class]
        if row == 0:
            size_class = index(size_class - 1)
        else:
            pop(thread, size_class, block_at(heap, row))
            release(heap, row)
