"""When free pages go back to the system.

Dirty bytes in gaps are *idle*. A pool keeps `allowance` of them, and purges the rest as they are
freed. That alone would make a loop that cycles through more fault its pages in on every round. So
an adaptive pool that has just refaulted what it purged grants itself that much `grace`.

Grace must not raise the peak memory of the process, so it has three ends.

- Before the pool touches clean pages, it purges the idle ones that could not serve.
- A thread watches the process, and purges when anything else in it grows.
- That thread takes the grace back, and ends, once a second passes in which it was not needed.

Grace is for the loop's own arrays. One of another size may be sparse, so it gets clean pages.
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
    return heap.dirty - heap.allocated


@kernel
def is_looping(heap: Heap) -> bool:
    """Whether pages were purged a moment ago."""
    return heap.purged_at != 0 and system.clock() - heap.purged_at < _PATIENCE_NS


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
    visited, dirty = 0, heap.dirty
    for bin_ in range(highest_bin(heap), bin_of(PAGE, heap.shift) - 1, -1):
        row = heap.bins[bin_]
        while row != 0 and _idle(heap) > keep:
            _purge_tail(heap, block_at(heap, row), _idle(heap) - keep)
            visited += 1
            row = block_at(heap, row).right
    # Gaps smaller than a page stay dirty. Wait for enough new bytes to pay for another search.
    wait = max(_LEAST_PURGE, visited * PAGE // 4)
    heap.stuck, heap.make_way_at = _idle(heap) + wait, heap.dirty + wait
    heap.purged_at, heap.refaulted = system.clock(), 0
    if heap.dirty < dirty:
        post_event(heap, TRIM, dirty - heap.dirty)


@kernel
def make_way(heap: Heap) -> None:
    """Call this under the lock, after `touch` has found clean pages and before they are used."""
    if not heap.grace:
        return
    slack = heap.allowance + min(heap.busiest, heap.needed) // _SLACK_SHARE
    if heap.dirty > max(heap.make_way_at, heap.busiest + slack):
        refaulted = heap.refaulted
        purge(heap, heap.busiest + slack - heap.allocated)
        heap.refaulted = refaulted


@kernel
def note_freed_size(heap: Heap, block: Block) -> None:
    heap.freed_sizes |= 1 << highest_bit(block.size | 1)


@routine
def withhold_grace(heap: Heap, block: Block) -> None:
    """Call this for a new block during a grace."""
    is_of_the_loop = (heap.freed_sizes >> highest_bit(block.size)) & 1
    if not is_of_the_loop and _idle(heap) > heap.allowance:
        start, end = pages_up_to(block.offset) << PAGE_SHIFT, (block.offset + block.size) & -PAGE
        system.discard(heap.base + start, max(0, end - start))


@kernel
def _watch_process(heap: Heap) -> None:
    resident = system.resident_bytes()
    heap.needed = max(heap.needed, resident - max(0, _idle(heap)))
    excess = resident - heap.needed
    if excess - heap.needed // _SLACK_SHARE - SECTION > heap.allowance:
        stop(heap)
        if heap.grace and _idle(heap) > heap.allowance:
            heap.grace, heap.busiest = max(0, _idle(heap) - excess), heap.allocated
            purge(heap, heap.grace)
        resume(heap)


@kernel
def _take_grace_back(heap: Heap) -> bool:
    """Returns whether any is left."""
    stop(heap)
    if heap.grace:
        heap.grace = min(heap.grace, max(0, heap.busiest - heap.calmest))
        heap.busiest = heap.calmest = heap.allocated
        if _idle(heap) > heap.allowance + heap.grace:
            purge(heap, heap.allowance // 2 + heap.grace)
    is_left = heap.grace != 0
    heap.sweeping = is_left
    resume(heap)
    return is_left


@routine
def sweep(address: int) -> int:
    """The thread that watches over the grace. At most one runs for each heap record."""
    heap = heap_at(address)
    while True:
        end = system.clock() + _PATIENCE_NS
        while heap.grace and system.clock() < end:
            system.sleep(_WATCH_MS)
            _watch_process(heap)
        if not _take_grace_back(heap):
            return 0


@routine
def relieve(heap: Heap) -> None:
    if heap.adaptive and heap.refaulted and is_looping(heap):
        if not heap.sweeping:
            heap.sweeping = system.start_thread(routine_address(sweep), address_of(heap))
        if heap.sweeping:
            unneeded = max(0, heap.dirty - heap.busiest)
            heap.needed = max(heap.needed, system.resident_bytes() - unneeded)
            heap.grace = min(heap.grace + heap.refaulted, heap.most_grace)
            heap.refaulted = 0
    if _idle(heap) > heap.allowance + heap.grace:
        purge(heap, heap.allowance // 2 + heap.grace)
        if not heap.grace:
            heap.busiest = heap.calmest = heap.allocated
            heap.freed_sizes = 0


@kernel
def limit_free_pages(heap: Heap) -> bool:
    """Call this under the lock, after blocks have become gaps. Says if a purge fell short."""
    heap.calmest = min(heap.calmest, heap.allocated)
    if _idle(heap) - heap.grace > heap.allowance:
        if _idle(heap) > heap.stuck:
            relieve(heap)
            return _idle(heap) - heap.grace > heap.allowance
    elif heap.stuck:
        heap.stuck = 0
    return False


@routine
def discard_gaps(heap: Heap) -> int:
    """Give back every whole free page. Returns how many bytes were dirty. O(blocks)."""
    nbytes, row = 0, block_at(heap, 0).next
    while row != 0 and heap.page_map:
        block = block_at(heap, row)
        if state_of(block) == GAP:
            end = block.offset + block.size
            last = pages_up_to(end) if block.next == 0 else end >> PAGE_SHIFT
            nbytes += discard_pages(heap, pages_up_to(block.offset), last)
            decommit_sections(heap, block.offset, end + (SECTION - 1) * (block.next == 0))
        row = block.next
    heap.grace = heap.stuck = heap.purged_at = 0
    return nbytes
