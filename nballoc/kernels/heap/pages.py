"""Which pages of the device are dirty: handed out since the system last took them back.

One bit stands for each page. A clean page costs no memory and reads as zero.
"""

from nballoc import system
from nballoc.compiler.addresses import fill_bytes, words_at
from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.intrinsics import bit_count, highest_bit, lowest_bit
from nballoc.kernels.tables import PAGE, PAGE_SHIFT, ROW_BYTES, Block, Heap

COUNT, SET, CLEAR = range(3)

# From here on the C library maps new pages for every request, so that a sparse array of zeros
# costs next to nothing. Zeroing by giving pages back keeps it so.
_ZERO_BY_DISCARD = 32 << 20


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
    heap.dirty += fresh
    heap.refaulted += max(0, min(fresh, heap.high - offset))
    if (first << PAGE_SHIFT) <= heap.clean_from:
        word = end >> 6
        clean = ~page_word(heap, word) & (-1 << (end & 63))
        while clean == 0:  # the map has a word to spare, so this ends
            word += 1
            clean = ~page_word(heap, word)
        heap.clean_from = ((word << 6) | lowest_bit(clean)) << PAGE_SHIFT


@kernel
def touch(heap: Heap, block: Block) -> None:
    """Note that a block's bytes are about to be used."""
    end = block.offset + block.size
    if end > heap.clean_from:
        mark_dirty(heap, block.offset, block.size)
    heap.high = max(heap.high, end)
    heap.busiest = max(heap.busiest, heap.allocated)


@routine
def dirty_prefix(heap: Heap, block: Block) -> int:
    """How many leading bytes of an untouched block may be other than zero.

    A last page that the block shares with its neighbour is zeroed here, so that it does not
    make the whole block count as dirty.
    """
    if not heap.fresh_is_zero:
        return block.size
    end = min(block.offset + block.size, heap.high)
    shared = max(end & -PAGE, block.offset)
    if shared < end and visit_pages(heap, shared >> PAGE_SHIFT, pages_up_to(end), COUNT):
        fill_bytes(heap.base + shared, 0, end - shared)
    page = pages_up_to(shared) - 1
    while page >= (block.offset >> PAGE_SHIFT):
        bits = page_word(heap, page >> 6) & ~(-2 << (page & 63))
        if bits != 0:
            last = (page & -64) | highest_bit(bits)
            return max(0, min((last + 1) << PAGE_SHIFT, shared) - block.offset)
        page = (page & -64) - 1
    return 0


@kernel
def zero_bytes(heap: Heap, address: int, nbytes: int) -> None:
    if nbytes >= _ZERO_BY_DISCARD and heap.page_map:
        first, end = (address + PAGE - 1) & -PAGE, (address + nbytes) & -PAGE
        if system.discard(first, end - first):
            fill_bytes(end, 0, address + nbytes - end)
            nbytes = first - address
    fill_bytes(address, 0, nbytes)


@kernel
def _discard_address_map(heap: Heap, start: int, end: int) -> None:
    first = pages_up_to(((start + heap.mask) >> heap.shift) * ROW_BYTES) << PAGE_SHIFT
    last = ((end >> heap.shift) * ROW_BYTES) & -PAGE
    if first < last:
        system.discard(heap.address_map + first, last - first)


@routine
def discard_pages(heap: Heap, first: int, end: int) -> int:
    """Give the free pages in [first, end) back. Returns how many bytes were dirty."""
    start, length = heap.base + (first << PAGE_SHIFT), (end - first) << PAGE_SHIFT
    if first >= end or not system.discard(start, length):
        return 0
    nbytes = visit_pages(heap, first, min(end, pages_up_to(heap.high)), CLEAR) << PAGE_SHIFT
    heap.dirty -= nbytes
    if heap.address_map:
        _discard_address_map(heap, first << PAGE_SHIFT, end << PAGE_SHIFT)
    if nbytes:
        heap.clean_from = min(heap.clean_from, first << PAGE_SHIFT)
    return nbytes
