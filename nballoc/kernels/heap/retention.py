"""When free pages go back to the system.

A pool keeps `allowance` dirty free bytes and purges the rest as they are freed. That alone
would make a loop that cycles through more fault its pages in on every round. So an adaptive
pool that has just refaulted what it purged grants itself that much `grace`, and starts a
thread that takes the grace back, and ends, once a second passes in which it was not needed.
"""

from nballoc import system
from nballoc.compiler.addresses import address_of
from nballoc.compiler.decorators import kernel, routine, routine_address
from nballoc.kernels.events import TRIM, post_event
from nballoc.kernels.heap.bins import highest_bin
from nballoc.kernels.heap.pages import COUNT, discard_pages, pages_up_to, visit_pages
from nballoc.kernels.heap.sizes import bin_of
from nballoc.kernels.tables import GAP, PAGE, PAGE_SHIFT, Block, Heap, block_at, heap_at, state_of
from nballoc.kernels.threads import resume, stop

_PATIENCE_MS = 1000
_PATIENCE_NS = _PATIENCE_MS * 1_000_000
_STRIDE_PAGES = 512
_LEAST_PURGE = 1 << 20


@kernel
def _purge_tail(heap: Heap, gap: Block, wanted: int) -> None:
    """Give back about `wanted` dirty bytes from the end of a gap. Its front is reused first."""
    first = pages_up_to(gap.offset)
    end = min((gap.offset + gap.size) >> PAGE_SHIFT, pages_up_to(heap.high))
    start, found = end, 0
    while start > first and found < wanted:
        stop_page, start = start, max(first, (start - 1) & -_STRIDE_PAGES)
        found += visit_pages(heap, start, stop_page, COUNT) << PAGE_SHIFT
    if found:
        discard_pages(heap, start, end)


@routine
def purge(heap: Heap, keep: int) -> None:
    """Give pages back, from the largest gaps first, until `keep` dirty free bytes are left."""
    visited, dirty = 0, heap.dirty
    for bin_ in range(highest_bin(heap), bin_of(PAGE, heap.shift) - 1, -1):
        row = heap.bins[bin_]
        while row != 0 and heap.dirty - heap.allocated > keep:
            _purge_tail(heap, block_at(heap, row), heap.dirty - heap.allocated - keep)
            visited += 1
            row = block_at(heap, row).right
    # Gaps smaller than a page stay dirty. Wait for enough new bytes to pay for another search.
    heap.stuck = heap.dirty - heap.allocated + max(_LEAST_PURGE, visited * PAGE // 4)
    heap.purged_at, heap.refaulted = system.clock(), 0
    if heap.dirty < dirty:
        post_event(heap, TRIM, dirty - heap.dirty)


@routine
def sweep(address: int) -> int:
    """The thread that takes unused grace back. At most one runs for each heap record."""
    heap = heap_at(address)
    sweeping = True
    while sweeping:
        system.sleep(_PATIENCE_MS)
        stop(heap)
        if heap.grace:
            heap.grace = min(heap.grace, max(0, heap.busiest - heap.allocated))
            heap.busiest = heap.allocated
            if heap.dirty - heap.allocated > heap.allowance + heap.grace:
                purge(heap, heap.allowance // 2 + heap.grace)
        sweeping = heap.grace != 0
        heap.sweeping = sweeping
        resume(heap)
    return 0


@routine
def relieve(heap: Heap) -> None:
    if heap.adaptive and heap.refaulted and system.clock() - heap.purged_at < _PATIENCE_NS:
        if not heap.sweeping:
            heap.sweeping = system.start_thread(routine_address(sweep), address_of(heap))
        if heap.sweeping:
            heap.grace += heap.refaulted
            heap.refaulted = 0
    if heap.dirty - heap.allocated > heap.allowance + heap.grace:
        purge(heap, heap.allowance // 2 + heap.grace)


@kernel
def limit_free_pages(heap: Heap) -> None:
    """Call this under the lock, after blocks have become gaps."""
    free = heap.dirty - heap.allocated
    if free - heap.grace > heap.allowance:
        if free > heap.stuck:
            relieve(heap)
    elif heap.stuck:
        heap.stuck = 0


@kernel
def discard_gaps(heap: Heap) -> int:
    """Give back every whole free page. Returns how many bytes were dirty. O(blocks)."""
    nbytes, row = 0, block_at(heap, 0).next
    while row != 0 and heap.page_map:
        block = block_at(heap, row)
        if state_of(block) == GAP:
            end = block.offset + block.size
            last = pages_up_to(end) if block.next == 0 else end >> PAGE_SHIFT
            nbytes += discard_pages(heap, pages_up_to(block.offset), last)
        row = block.next
    heap.grace = heap.stuck = heap.purged_at = 0
    return nbytes
