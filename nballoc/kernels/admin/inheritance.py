"""A new pool can take over the heap of a dead one whose arrays are still alive.

Those arrays then hold nothing but their own bytes. The new pool neither counts nor shows them.
"""

from nballoc.compiler.decorators import routine
from nballoc.compiler.language.intrinsics import below
from nballoc.kernels.alloc.thread_cache import drop_class
from nballoc.kernels.tables import ARRAY, INHERITED, SLAB_LISTS, Heap, block_at, state_of
from nballoc.kernels.threads import resume, stop


@routine
def inherit_blocks(heap: Heap) -> int:
    """For a closed heap. Returns how many blocks are alive. O(rows)."""
    stop(heap)
    count = 0
    for row in range(1, heap.row_count):
        block = block_at(heap, row)
        if state_of(block) >= ARRAY:
            drop_class(heap, block)
            block.stamp |= INHERITED
            count += 1
    for shape in range(SLAB_LISTS):
        heap.slabs.lists[shape] = 0
    heap.inherited = heap.retention.most_allocated = heap.allocated
    heap.slabs.vacant = heap.slabs.size = heap.peak = heap.failures = heap.is_metered = 0
    resume(heap)
    return count


@routine
def is_inherited(heap: Heap, offset: int) -> int:
    """Whether the byte at this offset is a dead pool's. O(rows)."""
    stop(heap)
    found = False
    for row in range(1, heap.row_count):
        block = block_at(heap, row)
        found |= (block.stamp & INHERITED) != 0 and below(offset - block.offset, block.size)
    resume(heap)
    return found
