"""Commit the ranges of addresses that a heap has reserved, as far as they are needed."""

from nballoc import system
from nballoc.compiler.decorators import routine
from nballoc.kernels.tables import PAGE, RECORDING, SECTION, Heap


@routine
def commit_range(heap: Heap, which: int, address: int, nbytes: int) -> int:
    """Make the first `nbytes` of one of the RANGES usable. Returns 0 if the system refuses.

    The ranges that are used densely get huge pages, but not at the start, so that a small
    allocator stays small.
    """
    start, end = heap.committed[which], (nbytes + PAGE - 1) & -PAGE
    if end <= start:
        return 1
    if not system.commit(address + start, end - start):
        return 0
    heap.committed[which], start = end, max(start, SECTION)
    if heap.pages.may_be_huge and which <= RECORDING and start < end:
        system.advise_huge_pages(address + start, end - start, 1)
    return 1
