"""Zero a block without making pages resident that were not."""

from nballoc import system
from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.language.addresses import fill_bytes, words_at
from nballoc.compiler.language.intrinsics import highest_bit
from nballoc.kernels.heap.large import ALWAYS_MAPPED
from nballoc.kernels.heap.pages import COUNT, page_word, pages_up_to, visit_pages
from nballoc.kernels.tables import PAGE, PAGE_SHIFT, Block, Heap

_LINE_WORDS = 8


@routine
def dirty_prefix(heap: Heap, block: Block) -> int:
    """How many leading bytes of an untouched block may be other than zero.

    A last page that the block shares with its neighbour is zeroed here, so that it does not
    make the whole block count as dirty.
    """
    if not heap.pages.fresh_is_zero:
        return block.size
    end = min(block.offset + block.size, heap.pages.high)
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
def _is_zero(page: int) -> bool:
    """A page that is in use nearly always tells so in its first cache line."""
    words, bits = words_at(page, PAGE // 8), 0
    for position in range(_LINE_WORDS):
        bits |= words[position]
    if bits == 0:
        for position in range(_LINE_WORDS, len(words)):
            bits |= words[position]
    return bits == 0


@routine
def zero_bytes(heap: Heap, address: int, nbytes: int) -> None:
    """Pages that are zero already are only read, so a sparse array of zeros stays sparse."""
    end = address + nbytes
    first, last = (address + PAGE - 1) & -PAGE, end & -PAGE
    if nbytes >= ALWAYS_MAPPED and heap.page_map and system.discard(first, last - first):
        fill_bytes(address, 0, first - address)
        address = last
    else:
        for page in range(first, last, PAGE):
            if _is_zero(page):
                fill_bytes(address, 0, page - address)
                address = page + PAGE
    fill_bytes(address, 0, end - address)
