"""When free pages go back to the system.

Dirty bytes in gaps are *idle*. A pool keeps `allowance` of them, and purges the rest as they are
freed. That alone would make a loop that cycles through more fault its pages in on every round. So
an adaptive pool that has just refaulted what it purged keeps that much `extra`.

The extra must not raise the peak memory of the process, so it has three ends.

- Before the pool touches clean pages, it purges the idle ones that could not serve.
- A thread watches the process, and purges when anything else in it grows.
- That thread takes the extra back, and ends, once a second passes in which it was not needed.

The extra is for the loop's own arrays. One of another size may be sparse, so it gets clean pages.
"""

from nballoc import system
from nballoc.compiler.decorators import kernel, routine, routine_address
from nballoc.compiler.language.addresses import address_of
from nballoc.compiler.language.intrinsics import highest_bit
from nballoc.kernels.events import TRIM, post_event
from nballoc.kernels.heap.bins import highest_bin
from nballoc.kernels.heap.pages import COUNT, discard_pages, pages_up_to, visit_pages
from nballoc.kernels.heap.sections import decommit_sections
from nballoc.kernels.heap.sizes import bin_of
from nballoc.kernels.tables import (
    GAP,
    PAGE,
    PAGE_SHIFT,
    SECTION,
    Block,
    Heap,
    block_at,
    heap_at,
    state_of,
)
from nballoc.kernels.threads import resume, stop

_WATCH_MS = 5
_PATIENCE_NS = 1_000_000_000
_SECTION_PAGES = SECTION // PAGE
_LEAST_PURGE = 1 << 20
_SLACK_SHARE = 16  # idle bytes may add the allowance and one part in so many to a peak


@kernel
def _idle(heap: Heap) -> int:
    return heap.pages.dirty - heap.allocated


@kernel
def is_looping(heap: Heap) -> bool:
    """Whether pages were purged a moment ago."""
    retention = heap.retention
    return retention.purged_at != 0 and system.clock() - retention.purged_at < _PATIENCE_NS


@kernel
def _purge_tail(heap: Heap, gap: Block, wanted: int) -> None:
    """Give back about `wanted` dirty bytes from the end of a gap. Its front is reused first."""
    first, end = pages_up_to(gap.offset), (gap.offset + gap.size) >> PAGE_SHIFT
    start, found = end, 0
    while start > first and found < wanted:
        stop_page, start = start, max(first, (start - 1) & -_SECTION_PAGES)
        found += visit_pages(heap, start, stop_page, COUNT) << PAGE_SHIFT
    if found:
        discard_pages(heap, start, end)


@routine
def purge(heap: Heap, keep: int) -> None:
    """Give pages back, from the largest gaps first, until `keep` idle bytes are left."""
    retention = heap.retention
    visited, dirty = 0, heap.pages.dirty
    for bin_ in range(highest_bin(heap), bin_of(PAGE, heap.shift) - 1, -1):
        row = heap.bins.heads[bin_]
        while row != 0 and _idle(heap) > keep:
            _purge_tail(heap, block_at(heap, row), _idle(heap) - keep)
            visited += 1
            row = block_at(heap, row).right
    # Gaps smaller than a page stay dirty. Wait for enough new bytes to pay for another search.
    wait = max(_LEAST_PURGE, visited * PAGE // 4)
    retention.purge_at_idle = _idle(heap) + wait
    retention.purge_at_dirty = heap.pages.dirty + wait
    retention.purged_at, retention.refaulted = system.clock(), 0
    if heap.pages.dirty < dirty:
        post_event(heap, TRIM, dirty - heap.pages.dirty)


@kernel
def purge_before_growing(heap: Heap) -> None:
    """Call this under the lock, after `touch` has found clean pages and before they are used."""
    retention = heap.retention
    if not retention.extra:
        return
    slack = retention.allowance + min(retention.most_allocated, retention.needed) // _SLACK_SHARE
    if heap.pages.dirty > max(retention.purge_at_dirty, retention.most_allocated + slack):
        refaulted = retention.refaulted
        purge(heap, retention.most_allocated + slack - heap.allocated)
        retention.refaulted = refaulted


@kernel
def note_freed_size(heap: Heap, block: Block) -> None:
    heap.retention.freed_sizes |= 1 << highest_bit(block.size | 1)


@routine
def clean_unless_of_loop(heap: Heap, block: Block) -> None:
    """Call this for a new block while there is an extra."""
    is_of_the_loop = (heap.retention.freed_sizes >> highest_bit(block.size)) & 1
    if not is_of_the_loop and _idle(heap) > heap.retention.allowance:
        start, end = pages_up_to(block.offset) << PAGE_SHIFT, (block.offset + block.size) & -PAGE
        system.discard(heap.base + start, max(0, end - start))


@kernel
def _watch_process(heap: Heap) -> None:
    retention = heap.retention
    resident = system.resident_bytes()
    retention.needed = max(retention.needed, resident - max(0, _idle(heap)))
    excess = resident - retention.needed
    if excess - retention.needed // _SLACK_SHARE - SECTION > retention.allowance:
        stop(heap)
        if retention.extra and _idle(heap) > retention.allowance:
            retention.extra = max(0, _idle(heap) - excess)
            retention.most_allocated = heap.allocated
            purge(heap, retention.extra)
        resume(heap)


@kernel
def _take_extra_back(heap: Heap) -> bool:
    """Returns whether any is left."""
    retention = heap.retention
    stop(heap)
    if retention.extra:
        swing = max(0, retention.most_allocated - retention.least_allocated)
        retention.extra = min(retention.extra, swing)
        retention.most_allocated = retention.least_allocated = heap.allocated
        if _idle(heap) > retention.allowance + retention.extra:
            purge(heap, retention.allowance // 2 + retention.extra)
    is_left = retention.extra != 0
    heap.sweeping = is_left
    resume(heap)
    return is_left


@routine
def sweep(address: int) -> int:
    """The thread that watches over the extra. At most one runs for each heap record."""
    heap = heap_at(address)
    while True:
        end = system.clock() + _PATIENCE_NS
        while heap.retention.extra and system.clock() < end:
            system.sleep(_WATCH_MS)
            _watch_process(heap)
        if not _take_extra_back(heap):
            return 0


@routine
def relieve(heap: Heap) -> None:
    retention = heap.retention
    if retention.adaptive and retention.refaulted and is_looping(heap):
        if not heap.sweeping:
            heap.sweeping = system.start_thread(routine_address(sweep), address_of(heap))
        if heap.sweeping:
            unneeded = max(0, heap.pages.dirty - retention.most_allocated)
            retention.needed = max(retention.needed, system.resident_bytes() - unneeded)
            retention.extra = min(retention.extra + retention.refaulted, retention.most_extra)
            retention.refaulted = 0
    if _idle(heap) > retention.allowance + retention.extra:
        purge(heap, retention.allowance // 2 + retention.extra)
        if not retention.extra:
            retention.most_allocated = retention.least_allocated = heap.allocated
            retention.freed_sizes = 0


@kernel
def limit_free_pages(heap: Heap) -> bool:
    """Call this under the lock, after blocks have become gaps. Says if a purge fell short."""
    retention = heap.retention
    retention.least_allocated = min(retention.least_allocated, heap.allocated)
    if _idle(heap) - retention.extra > retention.allowance:
        if _idle(heap) > retention.purge_at_idle:
            relieve(heap)
            return _idle(heap) - retention.extra > retention.allowance
    elif retention.purge_at_idle:
        retention.purge_at_idle = 0
    return False


@routine
def discard_gaps(heap: Heap) -> int:
    """Give back every whole free page. Returns how many bytes were dirty. O(blocks)."""
    retention = heap.retention
    nbytes, row = 0, block_at(heap, 0).next
    while row != 0 and heap.page_map:
        block = block_at(heap, row)
        if state_of(block) == GAP:
            end = block.offset + block.size
            last = pages_up_to(end) if block.next == 0 else end >> PAGE_SHIFT
            nbytes += discard_pages(heap, pages_up_to(block.offset), last)
            decommit_sections(heap, block.offset, end + (SECTION - 1) * (block.next == 0))
        row = block.next
    retention.extra = retention.purge_at_idle = retention.purged_at = 0
    return nbytes
