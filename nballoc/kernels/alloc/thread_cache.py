"""A pool's thread caches: for each size class, a stack of free blocks that skipped the heap."""

from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.intrinsics import index
from nballoc.kernels import tables
from nballoc.kernels.heap.coalesce import coalesce_rarely
from nballoc.kernels.heap.search import find_gap
from nballoc.kernels.heap.sizes import class_of, class_size
from nballoc.kernels.tables import Block, Heap, Row, Thread, aligned, block_at, class_in, thread_at
from nballoc.kernels.threads import guest

_LEAST_STAGGERED = 16 << 10

# Before a pool uses memory that it has never used, it cuts the thread's cache down to this many
# bytes plus a share of those in use. That bounds what caching adds to the footprint.
_CACHE_FLOOR = 2 << 20
_CACHE_SHARE = 8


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
    """Whether the cache takes this block and has room. `name` is its stamp or handle."""
    return (class_in(name) != 0) & (thread.held + block.size <= heap.cache_budget)


@kernel
def push(thread: Thread, row: Row, block: Block, name: int) -> None:
    size_class, held = class_in(name), thread.held + block.size
    block.right = thread.heads[size_class]
    block.stamp = (name & tables.NAME_MASK) | tables.CACHED
    thread.heads[size_class] = row
    thread.held = held


@routine
def flush_cache(heap: Heap, thread: Thread, keep: int) -> None:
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
            coalesce_rarely(heap, row)


@routine
def flush_all_caches(heap: Heap) -> None:
    """With the threads halted, return every cached block to the heap."""
    flush_cache(heap, guest(heap), 0)
    address = heap.threads
    while address != 0:
        flush_cache(heap, thread_at(address), 0)
        address = thread_at(address).next


@kernel
def _fair_share(heap: Heap, thread: Thread) -> int:
    return _CACHE_FLOOR + (heap.allocated - thread.held) // _CACHE_SHARE


@kernel
def should_flush_first(heap: Heap, thread: Thread, gap: Row, size: int) -> bool:
    """Whether the cache is large, and this gap (or none) would mean memory never used before."""
    if thread.held <= _CACHE_FLOOR or thread.held <= _fair_share(heap, thread):
        return False
    return gap == 0 or block_at(heap, gap).offset + size > heap.high


@routine
def flush_and_search(heap: Heap, thread: Thread, size: int) -> Row:
    flush_cache(heap, thread, _fair_share(heap, thread) * 3 // 4)
    return find_gap(heap, size)
