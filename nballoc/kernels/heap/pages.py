"""Which pages of the device are dirty: handed out since the system last took them back.

One bit stands for each page. A clean page costs no memory and reads as zero.
"""

from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.language.addresses import words_at
from nballoc.compiler.language.intrinsics import bit_count, lowest_bit
from nballoc.kernels.heap.directory import drop_leaves
from nballoc.kernels.heap.sections import decommit_sections, discard_committed
from nballoc.kernels.tables import PAGE, PAGE_SHIFT, Block, Heap

COUNT, SET, CLEAR = range(3)


@kernel
def pages_up_to(offset: int) -> int:
    return (offset + PAGE - 1) >> PAGE_SHIFT


@kernel
def page_word(heap: Heap, word: int) -> int:
    return words_at(heap.page_map, word + 1)[word]


@routine
def visit_pages(heap: Heap, first: int, end: int, action: int) -> int:
    """COUNT, SET or CLEAR the pages in [first, end). Returns how many of them were dirty."""
    words = words_at(heap.page_map, (end + 63) >> 6)
    dirty, page = 0, first
    while page < end:
        word = page >> 6
        stop = min(end, (word + 1) << 6)
        bits = (-1 << (page & 63)) & ~(-2 << ((stop - 1) & 63))
        dirty += bit_count(words[word] & bits)
        if action == SET:
            words[word] |= bits
        elif action == CLEAR and (words[word] & bits):
            words[word] &= ~bits
        page = stop
    return dirty


@routine
def mark_dirty(heap: Heap, offset: int, size: int) -> None:
    first, end = offset >> PAGE_SHIFT, pages_up_to(offset + size)
    fresh = (end - first - visit_pages(heap, first, end, SET)) << PAGE_SHIFT
    heap.pages.dirty += fresh
    heap.retention.refaulted += max(0, min(fresh, heap.pages.high - offset))
    if (first << PAGE_SHIFT) <= heap.pages.clean_from:
        word = end >> 6
        clean = ~page_word(heap, word) & (-1 << (end & 63))
        while clean == 0:  # the map has a word to spare, so this ends
            word += 1
            clean = ~page_word(heap, word)
        heap.pages.clean_from = ((word << 6) | lowest_bit(clean)) << PAGE_SHIFT


@kernel
def touch(heap: Heap, block: Block) -> None:
    """Note that a block's bytes are about to be used."""
    end = block.offset + block.size
    if end > heap.pages.clean_from:
        mark_dirty(heap, block.offset, block.size)
    heap.pages.high = max(heap.pages.high, end)
    heap.retention.most_allocated = max(heap.retention.most_allocated, heap.allocated)


@kernel
def is_dirty(heap: Heap, offset: int) -> bool:
    page = offset >> PAGE_SHIFT
    return offset < heap.pages.clean_from or ((page_word(heap, page >> 6) >> (page & 63)) & 1) != 0


@routine
def discard_pages(heap: Heap, first: int, end: int) -> int:
    """Give the free pages in [first, end) back. Returns how many bytes were dirty."""
    start, stop = first << PAGE_SHIFT, end << PAGE_SHIFT
    # After `memory()`, a program can have written to any page.
    if first >= end or (heap.pages.fresh_is_zero and not visit_pages(heap, first, end, COUNT)):
        return 0
    if not discard_committed(heap, start, stop):
        return 0
    nbytes = visit_pages(heap, first, end, CLEAR) << PAGE_SHIFT
    heap.pages.dirty -= nbytes
    heap.pages.clean_from = min(heap.pages.clean_from, start)
    drop_leaves(heap, start, stop)
    decommit_sections(heap, start, stop)
    return nbytes
