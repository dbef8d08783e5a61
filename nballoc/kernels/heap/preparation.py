"""Get the pages of a new block ready for its owner."""

from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.language.intrinsics import unlikely
from nballoc.kernels.heap.directory import STRETCH
from nballoc.kernels.heap.large import ALWAYS_MAPPED, LARGE, ask_for_huge_pages
from nballoc.kernels.heap.pages import touch
from nballoc.kernels.heap.retention import clean_unless_of_loop, is_looping, purge_before_growing
from nballoc.kernels.heap.zeroing import dirty_prefix
from nballoc.kernels.tables import Block, Heap, class_in


@kernel
def prepare_pages(heap: Heap, block: Block, is_zeroed: int, has_small_pages: int) -> None:
    dirty_before = heap.pages.dirty
    if unlikely(heap.retention.extra != 0) and block.size >= STRETCH:
        clean_unless_of_loop(heap, block)
    if is_zeroed:
        block.dirty_bytes = dirty_prefix(heap, block)
    touch(heap, block)
    will_be_discarded = is_zeroed != 0 and block.size >= ALWAYS_MAPPED  # by `zero_bytes`
    if unlikely(heap.pages.dirty != dirty_before or will_be_discarded) and heap.sections:
        _prepare_clean_pages(heap, block, has_small_pages)


@routine
def _prepare_clean_pages(heap: Heap, block: Block, has_small_pages: int) -> None:
    is_large = block.size >= LARGE and class_in(block.stamp) == 0
    if is_large and (not has_small_pages or is_looping(heap)):
        ask_for_huge_pages(heap, block)
    purge_before_growing(heap)
