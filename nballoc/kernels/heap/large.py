"""What a pool does for its large blocks, whose pages a program may use densely or hardly at all."""

from nballoc import system
from nballoc.compiler.decorators import kernel, routine
from nballoc.kernels.heap.pages import discard_pages, pages_up_to
from nballoc.kernels.tables import PAGE_SHIFT, SECTION, Block, Heap

LARGE = 4 << 20  # from here on NumPy asks for huge pages
ALWAYS_MAPPED = 32 << 20  # from here on the C library maps new pages for every request

_ADVISED = 2**32 - 1  # in the block's `bin`
_SAMPLES = 8


@kernel
def _advise(heap: Heap, block: Block, wanted: bool) -> None:
    """Not for the first and last section: writing one end of an array must not cost 2 MiB."""
    start, end = (block.offset + SECTION) & -SECTION, (block.offset + block.size - 1) & -SECTION
    if start < end:
        system.advise_huge_pages(heap.base + start, end - start, wanted)
    block.bin = _ADVISED if wanted else 0


@routine
def ask_for_huge_pages(heap: Heap, block: Block) -> None:
    """The advice ends with the block's life. Huge pages that were touched by then remain."""
    if heap.pages.may_be_huge:
        _advise(heap, block, True)


@routine
def end_advice(heap: Heap, block: Block) -> None:
    if block.bin == _ADVISED:
        _advise(heap, block, False)


@kernel
def _is_sparse(heap: Heap, block: Block) -> bool:
    step, resident = block.size // _SAMPLES, 0
    for sample in range(_SAMPLES):
        resident += system.is_resident(heap.base + block.offset + sample * step + step // 2)
    return resident < _SAMPLES * 3 // 4


@routine
def retire_large_block(heap: Heap, block: Block) -> None:
    """A sparse block is not retained, or its next users would touch ever more of its pages."""
    end_advice(heap, block)
    if block.size >= ALWAYS_MAPPED and heap.retention.adaptive and _is_sparse(heap, block):
        discard_pages(heap, pages_up_to(block.offset), (block.offset + block.size) >> PAGE_SHIFT)
