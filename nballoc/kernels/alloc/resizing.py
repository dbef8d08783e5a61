"""Change the size of an allocation where it stands."""

from nballoc.compiler.decorators import routine
from nballoc.kernels.alloc.allocate import watch_allocation
from nballoc.kernels.alloc.thread_cache import drop_class
from nballoc.kernels.heap.growth import extend, shorten
from nballoc.kernels.heap.large import LARGE, ask_for_huge_pages, end_advice
from nballoc.kernels.heap.pages import touch
from nballoc.kernels.heap.retention import limit_free_pages, purge_before_growing
from nballoc.kernels.heap.sizes import class_of
from nballoc.kernels.recording import record_block_rarely
from nballoc.kernels.tables import INHERITED, Heap, Row, aligned, block_at, class_in
from nballoc.kernels.threads import lock, this_thread, unlock


@routine
def resize(heap: Heap, serial: int, row: Row, nbytes: int) -> int:
    """For at least one byte. Returns 0, and changes nothing, if the block would have to move."""
    done = 0
    thread = lock(heap, this_thread(heap), serial)
    if serial == heap.serial and 0 < nbytes <= heap.largest_request:
        block, size = block_at(heap, row), aligned(heap, nbytes)
        if class_in(block.stamp) == class_of(nbytes):
            done = 1
        elif not (block.stamp & INHERITED):
            drop_class(heap, block)
            end_advice(heap, block)
            done = 1 if size <= block.size else extend(heap, row, size)
            if done:
                shorten(heap, row, size)
                touch(heap, block)
                if size >= LARGE and heap.sections:
                    ask_for_huge_pages(heap, block)
                purge_before_growing(heap)
                limit_free_pages(heap)
        if done:
            if heap.recording:
                record_block_rarely(heap, thread, row, ~block.nbytes)
            block.nbytes = nbytes
            watch_allocation(heap, thread, row)
    unlock(heap, thread)
    return done
