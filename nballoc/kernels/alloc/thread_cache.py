"""A pool's thread caches: for each size class, a stack of free blocks that skipped the heap."""

from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.language.intrinsics import index, likely
from nballoc.kernels import tables
from nballoc.kernels.heap.coalesce import coalesce_rarely
from nballoc.kernels.heap.pages import is_dirty
from nballoc.kernels.heap.search import find_gap
from nballoc.kernels.heap.sizes import class_of, class_size
from nballoc.kernels.tables import Block, Heap, Row, Thread, aligned, block_at, class_in, thread_at
from nballoc.kernels.threads import guest

_LEAST_STAGGERED = 32 << 10
_LARGEST_EXACT = 512  # the classes up to here round no further than to a cache line
_FRUGAL_BYTES = 64 << 20

# Before a pool touches clean pages, it cuts the thread's cache down to this many
# bytes plus a share of those in use. That bounds what caching adds to the footprint.
_CACHE_FLOOR = 2 << 20
_CACHE_SHARE = 8


@kernel
def staggered(heap: Heap, size: int) -> int:
    """A large array is often a whole number of pages. Arrays that all start at one place in a page
    compete for the same lines of the processor's cache, so each block is made a few lines longer.
    """
    return aligned(heap, size) + (heap.caches.stagger if size >= _LEAST_STAGGERED else 0)


@kernel
def cached_size(heap: Heap, nbytes: int) -> int:
    """The size of the blocks in the class of this request."""
    return staggered(heap, class_size(nbytes))


@kernel
def may_round(heap: Heap, nbytes: int, is_frugal: bool) -> bool:
    """Whether a new block may be rounded up to a class, which wastes up to an eighth of it.

    An eighth of the limit may be, so a cap loses a sixty-fourth at most. A frugal request has
    other costs, and rounds only while the waste is small.
    """
    if nbytes > heap.largest_cached:
        return False
    budget = min(heap.limit >> 3, _FRUGAL_BYTES) if is_frugal else heap.limit >> 3
    return nbytes <= _LARGEST_EXACT or heap.caches.rounded + nbytes <= budget


@kernel
def give_class(heap: Heap, block: Block, size_class: Row) -> None:
    """For a new block. The class 0 means that no cache takes it."""
    tables.set_class(block, size_class)
    if size_class != 0:
        heap.caches.rounded += block.size
        heap.caches.small_blocks += block.size <= tables.LARGEST_SMALL


@kernel
def drop_class(heap: Heap, block: Block) -> None:
    if class_in(block.stamp) != 0:
        tables.set_class(block, 0)
        heap.caches.rounded -= block.size
        heap.caches.small_blocks -= block.size <= tables.LARGEST_SMALL


@kernel
def pop(thread: Thread, size_class: Row, block: Block) -> None:
    """Take `block`, the one that was cached last, off its stack."""
    following, size = block.next_cached, block.size
    thread.heads[size_class] = following
    thread.held -= size


@kernel
def fits(heap: Heap, thread: Thread, block: Block, name: int) -> bool:
    """Whether the cache takes this block and has room. `name` is its stamp or its handle."""
    return likely(class_in(name) != 0) and likely(thread.held + block.size <= heap.cache_budget)


@kernel
def push(thread: Thread, block: Block, handle: int) -> None:
    size_class, held = class_in(handle), thread.held + block.size
    block.stamp = (handle & ~tables.ROW_MASK) | tables.CACHED
    block.next_cached = thread.heads[size_class]
    thread.heads[size_class] = tables.next_handle(handle)
    thread.held = held


@routine
def flush_cache(heap: Heap, thread: Thread, keep: int) -> None:
    """Return cached blocks to the heap until at most `keep` bytes are left.

    Large blocks go first: they cost the least time for each byte.
    """
    size_class = class_of(max(heap.largest_cached, 1))
    while thread.held > keep and size_class > 0:
        row = tables.row_of(thread.heads[size_class])
        if row == 0:
            size_class = index(size_class - 1)
        else:
            pop(thread, size_class, block_at(heap, row))
            drop_class(heap, block_at(heap, row))
            coalesce_rarely(heap, row)


@routine
def flush_all_caches(heap: Heap) -> None:
    """With the threads halted, return every cached block to the heap."""
    flush_cache(heap, guest(heap), 0)
    address = heap.threads.first
    while address != 0:
        flush_cache(heap, thread_at(address), 0)
        address = thread_at(address).next


@kernel
def _fair_share(heap: Heap, thread: Thread) -> int:
    return _CACHE_FLOOR + (heap.allocated - thread.held) // _CACHE_SHARE


@kernel
def should_flush_first(heap: Heap, thread: Thread, gap: Row, size: int) -> bool:
    """Whether the cache is large, and this gap (or none) would mean touching clean pages."""
    if thread.held <= _CACHE_FLOOR or thread.held <= _fair_share(heap, thread):
        return False
    return gap == 0 or not is_dirty(heap, block_at(heap, gap).offset + size - 1)


@routine
def flush_and_search(heap: Heap, thread: Thread, size: int) -> Row:
    flush_cache(heap, thread, _fair_share(heap, thread) * 3 // 4)
    return find_gap(heap, size)
