"""Find the gap for a request."""

from nballoc.compiler.decorators import kernel, routine_for
from nballoc.kernels.heap.bins import bin_above, highest_bin
from nballoc.kernels.heap.sizes import EXACT_BINS, bin_of
from nballoc.kernels.heap.trees import smallest_fit
from nballoc.kernels.tables import Heap, Row, block_at


@kernel
def _best_in_bin(heap: Heap, bin_: Row, size: int) -> Row:
    head = heap.bins.heads[bin_]
    return head if bin_ < EXACT_BINS else smallest_fit(heap, head, size)


@routine_for("best_fit")
def best_fit(heap: Heap, size: int) -> Row:
    """The smallest gap that fits, the lowest of equals; or 0. O(log n)."""
    bin_ = bin_of(size, heap.shift)
    row = _best_in_bin(heap, bin_, size)
    return row if row != 0 else _best_in_bin(heap, bin_above(heap, bin_), size)


@kernel
def good_fit(heap: Heap, size: int) -> Row:
    """A gap that fits, or 0 if none does.

    O(1), but for the last resort: the request's own bin holds gaps both larger and smaller
    than the request, and is searched in full only when no higher bin holds a gap.
    """
    bin_ = bin_of(size, heap.shift)
    row = heap.bins.heads[bin_]
    if block_at(heap, row).size >= size:
        return row
    higher = bin_above(heap, bin_)
    if higher != 0:
        return heap.bins.heads[higher]
    while row != 0 and block_at(heap, row).size < size:
        row = block_at(heap, row).right
    return row


@kernel
def find_gap(heap: Heap, size: int) -> Row:
    """For 0 < size <= limit."""
    return best_fit(heap, size) if heap.best_fit else good_fit(heap, size)


@kernel
def largest_gap(heap: Heap) -> int:
    largest, row = 0, heap.bins.heads[highest_bin(heap)]
    while row != 0:  # `right` runs through a whole list, and to the largest gap of a tree
        largest = max(largest, block_at(heap, row).size)
        row = block_at(heap, row).right
    return largest
