"""Recount every invariant. Each walk is bounded, so a damaged table cannot hang or crash it."""

from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.language.addresses import bytes_at
from nballoc.compiler.language.atomics import atomic_load
from nballoc.compiler.language.intrinsics import below, index
from nballoc.compiler.language.wrapping import wrapping_sub
from nballoc.kernels import tables
from nballoc.kernels.alloc import slabs
from nballoc.kernels.alloc.thread_cache import cached_size
from nballoc.kernels.arena.stacks import freeze_stacks
from nballoc.kernels.heap.debugging import padding_is_intact
from nballoc.kernels.heap.pages import COUNT, pages_up_to, visit_pages
from nballoc.kernels.heap.sizes import EXACT_BINS, bin_of
from nballoc.kernels.heap.trees import precedes, priority
from nballoc.kernels.tables import Block, Heap, Row, Thread, block_at, state_of
from nballoc.kernels.threads import guest, resume, stop

SOUND, RULES = 0, [""]


def _rule(text: str) -> int:
    RULES.append(text)
    return len(RULES) - 1


LINKS = _rule("links: every link names a row of the table, and neighbours name each other")
STATES = _rule("states: every block is a gap, a cached block or an allocation")
TILING = _rule("tiling: aligned blocks cover the device without hole or overlap")
MERGING = _rule("merging: no two gaps are neighbours")
SIZES = _rule("sizes: a block holds its request, and has the size of its class")
COUNTERS = _rule("counters: the count of allocated bytes is the sum over the blocks")
ROWS = _rule("rows: every row is a block, is on the spare list, or waits for one thread")
BINS = _rule("bins: every gap is in the bin for its size, once")
ORDER = _rule("order: each best-fit bin is a treap or a pairing heap, ordered by size and offset")
BITMAPS = _rule("bitmaps: a bin's bits are set exactly if it holds a gap")
CACHES = _rule("caches: every cached block is in one thread's list for its class")
STACKS = _rule("stacks: every chunk is on one stack, and each top lies in its chunk")
REFERENCES = _rule("references: the meminfo of a viewed piece counts it and points at its bytes")
PAGES = _rule("pages: the pages of allocations are marked dirty, and are counted")
SHARES = _rule("shares: the counts of inherited, vacant and rounded bytes are sums over the blocks")
SLABS = _rule("slabs: a slab counts its arrays, and is in its list exactly if it has a vacant slot")
SECTIONS = _rule("sections: every dirty page is committed")
PADDING = _rule("padding: no program wrote past the end of an allocation")


@kernel
def _count(heap: Heap, state: int) -> int:
    count = 0
    for row in range(1, heap.row_count):
        count += state_of(block_at(heap, row)) == state
    return count


@kernel
def _check_links(heap: Heap) -> int:
    """After this rule holds, the others may follow any link."""
    highest = heap.rows.spare
    for row in range(heap.row_count):
        block = block_at(heap, row)
        highest = max(highest, block.prev, block.next, block.left, block.right, block.parent)
        if state_of(block) > tables.SLAB:
            return STATES
    for bin_ in range(tables.BIN_COUNT):
        highest = max(highest, heap.bins.heads[bin_])
    return SOUND if highest < heap.row_count and heap.rows.spare >= 0 else LINKS


@kernel
def _check_allocation(heap: Heap, row: Row) -> int:
    block = block_at(heap, row)
    if not below(block.nbytes, block.size + 1):
        return SIZES
    has_class = tables.class_in(block.stamp) != 0
    if has_class and (block.nbytes == 0 or cached_size(heap, block.nbytes) != block.size):
        return SIZES
    if state_of(block) == tables.VIEWED:
        meminfo = tables.meminfo_at(heap, row)
        if atomic_load(meminfo, "refcount") < 1 or meminfo.data != heap.base + block.offset:
            return REFERENCES
    first, end = block.offset >> tables.PAGE_SHIFT, pages_up_to(block.offset + block.size)
    if heap.page_map and visit_pages(heap, first, end, COUNT) != end - first:
        return PAGES
    return PADDING if heap.debug and not padding_is_intact(heap, block) else SOUND


@kernel
def _check_ring(heap: Heap) -> int:
    offset = allocated = blocks = 0
    before, row = index(0), block_at(heap, 0).next
    while row != 0:
        block = block_at(heap, row)
        state = state_of(block)
        if block.prev != before:
            return LINKS
        if state == tables.SPARE:
            return STATES
        is_inside = below(wrapping_sub(block.size, 1), heap.size - offset)
        if block.offset != offset or (block.size & heap.mask) or not is_inside:
            return TILING
        if state == tables.GAP and state_of(block_at(heap, before)) == tables.GAP:
            return MERGING
        broken = _check_allocation(heap, row) if state >= tables.PIECE else SOUND
        if broken:
            return broken
        offset += block.size
        allocated += block.size if state != tables.GAP else 0
        blocks += 1
        before, row = row, block.next
    if block_at(heap, 0).prev != before:
        return LINKS
    if offset != heap.size:
        return TILING
    if allocated != heap.allocated:
        return COUNTERS
    return (
        SOUND if 1 + blocks + heap.empties + _count(heap, tables.SPARE) == heap.row_count else ROWS
    )


@kernel
def _check_spare_rows(heap: Heap) -> int:
    left, row, address = _count(heap, tables.SPARE), index(heap.rows.spare), heap.threads.first
    while address != 0:
        thread = tables.thread_at(address)
        left, address = left - (thread.end_of_rows - thread.next_row), thread.next
    while row != 0 and left > 0 and state_of(block_at(heap, row)) == tables.SPARE:
        left, row = left - 1, block_at(heap, row).right
    return SOUND if row == 0 and left == 0 else ROWS


@kernel
def _belongs_in(heap: Heap, gap: Block, bin_: int) -> bool:
    return state_of(gap) == tables.GAP and gap.bin == bin_ and bin_of(gap.size, heap.shift) == bin_


@kernel
def _walk_list(heap: Heap, bin_: int) -> int:
    """The number of gaps in a bin, or minus the broken rule."""
    count, before, row = 0, index(0), heap.bins.heads[bin_]
    while row != 0:
        gap = block_at(heap, row)
        if gap.left != before or not _belongs_in(heap, gap, bin_):
            return -BINS
        count, before, row = count + 1, row, gap.right
    return count


@kernel
def _hangs_in_order(heap: Heap, row: Row, is_treap: bool) -> bool:
    gap = block_at(heap, row)
    if is_treap:
        return gap.parent == 0 or priority(row) <= priority(gap.parent)
    child, steps = gap.left, 0
    while child != 0 and steps < heap.row_count and block_at(heap, child).offset > gap.offset:
        child, steps = block_at(heap, child).right, steps + 1
    return child == 0 and (gap.parent != 0 or gap.right == 0)


@kernel
def _walk_tree(heap: Heap, bin_: int) -> int:
    """The number of gaps in a bin, or minus the broken rule."""
    count, last, came_from, row = 0, index(0), index(0), heap.bins.heads[bin_]
    descending, is_treap = True, bin_ >= EXACT_BINS
    while row != 0:
        gap = block_at(heap, row)
        if descending:
            if gap.parent != came_from or not _belongs_in(heap, gap, bin_):
                return -BINS
            if gap.left != 0 and gap.left == gap.right:
                return -BINS
            if not _hangs_in_order(heap, row, is_treap):
                return -ORDER
        following = gap.left if descending else index(0)
        if following == 0 and (descending or came_from == gap.left):
            if is_treap and last != 0 and not precedes(block_at(heap, last), gap):
                return -ORDER
            count, last, following = count + 1, row, gap.right
        descending = following != 0
        came_from, row = row, following if descending else gap.parent
    return count


@kernel
def _check_bins(heap: Heap) -> int:
    gaps = 0
    for bin_ in range(tables.BIN_COUNT):
        count = _walk_tree(heap, bin_) if heap.best_fit else _walk_list(heap, bin_)
        if count < 0:
            return -count
        gaps += count
    if gaps != _count(heap, tables.GAP):
        return BINS
    for bin_ in range(tables.BIN_COUNT):
        word = heap.bins.occupied[bin_ >> 6]
        if ((word >> (bin_ & 63)) & 1) != (heap.bins.heads[bin_] != 0):
            return BITMAPS
        if ((heap.bins.summary >> (bin_ >> 6)) & 1) != (word != 0):
            return BITMAPS
    return SOUND


@kernel
def _walk_cache(heap: Heap, thread: Thread) -> int:
    """The number of blocks in a cache, or -1 if it is broken."""
    count = held = 0
    for size_class in range(tables.CLASS_COUNT):
        handle = thread.heads[size_class]
        while handle != 0:
            row = tables.row_of(handle)
            if max(row, count) >= heap.row_count or tables.class_in(handle) != size_class:
                return -1
            block = block_at(heap, row)
            is_next = handle == tables.next_handle(tables.handle_of(heap, row))
            if state_of(block) != tables.CACHED or not is_next:
                return -1
            count, held, handle = count + 1, held + block.size, block.next_cached
    return count if held == thread.held else -1


@kernel
def _walk_chunks(heap: Heap, row: int) -> int:
    """The number of chunks in a chain, or -1 if it is broken."""
    count = 0
    while row != 0:
        if not below(row, heap.row_count) or count >= heap.row_count:
            return -1
        if state_of(block_at(heap, row)) != tables.CHUNK:
            return -1
        count, row = count + 1, block_at(heap, row).left
    return count


@kernel
def _check_threads(heap: Heap) -> int:
    cached, chunks = _walk_cache(heap, guest(heap)), _walk_chunks(heap, heap.threads.orphans)
    address = heap.threads.first
    while address != 0:
        thread = tables.thread_at(address)
        in_cache, on_stack = _walk_cache(heap, thread), _walk_chunks(heap, thread.chunk)
        if in_cache < 0:
            return CACHES
        if on_stack < 0:
            return STACKS
        if thread.chunk != 0:
            chunk = block_at(heap, thread.chunk)
            start = heap.base + chunk.offset
            if not start <= thread.top <= thread.end or thread.end != start + chunk.size:
                return STACKS
        cached, chunks, address = cached + in_cache, chunks + on_stack, thread.next
    if cached != _count(heap, tables.CACHED):
        return CACHES
    return SOUND if chunks == _count(heap, tables.CHUNK) else STACKS


@kernel
def _check_pages(heap: Heap) -> int:
    if heap.page_map == 0:
        return SOUND
    dirty = visit_pages(heap, 0, pages_up_to(heap.size), COUNT) << tables.PAGE_SHIFT
    count = (heap.size + tables.SECTION - 1) // tables.SECTION if heap.sections else 0
    for section in range(count):
        first = pages_up_to(section * tables.SECTION)
        end = pages_up_to(min((section + 1) * tables.SECTION, heap.size))
        if not bytes_at(heap.sections, count)[section] and visit_pages(heap, first, end, COUNT):
            return SECTIONS
    return SOUND if dirty == heap.pages.dirty else PAGES


@kernel
def _check_shares(heap: Heap) -> int:
    inherited = vacant = rounded = 0
    for row in range(1, heap.row_count):
        block = block_at(heap, row)
        if block.stamp & tables.INHERITED:
            inherited += block.size
        elif state_of(block) == tables.SLAB:
            vacant += block.size - slabs.array_count(block) * slabs.stride_of(block)
        elif state_of(block) >= tables.CACHED and tables.class_in(block.stamp) != 0:
            rounded += block.size
    is_sound = (
        inherited == heap.inherited
        and vacant == heap.slabs.vacant
        and rounded == heap.caches.rounded
    )
    return SOUND if is_sound else SHARES


@kernel
def _check_slabs(heap: Heap) -> int:
    unlisted = 0
    for row in range(1, heap.row_count):
        slab = block_at(heap, row)
        if state_of(slab) == tables.SLAB:
            payload = slabs.stride_of(slab) - slabs.header_of(slab)
            if slab.nbytes != slabs.array_count(slab) * payload:
                return SLABS
            unlisted += slab.label != 0 and not (slab.stamp & tables.INHERITED)
    for shape in range(tables.SLAB_LISTS):
        row = heap.slabs.lists[shape]
        while row != 0:
            if unlisted == 0 or row >= heap.row_count:
                return SLABS
            unlisted, row = unlisted - 1, block_at(heap, row).right
    return SOUND if unlisted == 0 else SLABS


@routine
def broken_rule(heap: Heap, serial: int) -> int:
    """The number of a rule that does not hold, SOUND if all do, or -1 if the heap is closed."""
    stop(heap)
    broken = -1 if serial != heap.serial else _check_links(heap) or _check_threads(heap)
    if broken == SOUND:
        freeze_stacks(heap)
        broken = _check_ring(heap) or _check_spare_rows(heap) or _check_bins(heap)
    broken = broken or _check_pages(heap) or _check_shares(heap) or _check_slabs(heap)
    resume(heap)
    return broken
