"""The index of gaps: bins by size, and two levels of bitmap that say which bins hold any.

Under good fit a bin is a doubly linked list, newest first. Under best fit it is a pairing heap
if it holds one size, and a tree if it holds several.
"""

from nballoc.compiler.decorators import kernel, routine_for
from nballoc.compiler.language.intrinsics import highest_bit, index, lowest_bit
from nballoc.kernels.heap.pairing import pairing_insert, pairing_remove
from nballoc.kernels.heap.sizes import EXACT_BINS, bin_of
from nballoc.kernels.heap.trees import tree_insert, tree_remove
from nballoc.kernels.tables import GAP, Heap, Row, block_at, set_state


@routine_for("best_fit")
def _insert_in_order(heap: Heap, row: Row) -> None:
    if block_at(heap, row).bin < EXACT_BINS:
        pairing_insert(heap, row)
    else:
        tree_insert(heap, row)


@routine_for("best_fit")
def _remove_in_order(heap: Heap, row: Row) -> None:
    if block_at(heap, row).bin < EXACT_BINS:
        pairing_remove(heap, row)
    else:
        tree_remove(heap, row)


@kernel
def insert_gap(heap: Heap, row: Row) -> None:
    gap = block_at(heap, row)
    bin_ = bin_of(gap.size, heap.shift)
    gap.bin = bin_
    set_state(gap, GAP)
    if heap.best_fit:
        _insert_in_order(heap, row)
    else:
        first = heap.bins.heads[bin_]
        gap.left, gap.right = 0, first
        block_at(heap, first).left = row
        heap.bins.heads[bin_] = row
    heap.bins.occupied[index(bin_ >> 6)] |= 1 << (bin_ & 63)
    heap.bins.summary |= 1 << (bin_ >> 6)


@kernel
def remove_gap(heap: Heap, row: Row) -> None:
    gap = block_at(heap, row)
    bin_ = index(gap.bin)
    if heap.best_fit:
        _remove_in_order(heap, row)
    else:
        before, after = gap.left, gap.right
        block_at(heap, after).left = before
        block_at(heap, before).right = after
        first = heap.bins.heads[bin_]
        heap.bins.heads[bin_] = after if before == 0 else first
    word = heap.bins.occupied[index(bin_ >> 6)] & ~(int(heap.bins.heads[bin_] == 0) << (bin_ & 63))
    heap.bins.occupied[index(bin_ >> 6)] = word
    heap.bins.summary &= ~(int(word == 0) << (bin_ >> 6))


@kernel
def resize_gap(heap: Heap, row: Row, offset: int, size: int) -> None:
    """Give a gap new bounds. It moves in the index only if it has to."""
    gap = block_at(heap, row)
    in_order = not heap.best_fit or (gap.left | gap.right | gap.parent) == 0
    gap.offset, gap.size = offset, size
    if not (in_order and bin_of(size, heap.shift) == gap.bin):
        remove_gap(heap, row)
        insert_gap(heap, row)


@kernel
def bin_above(heap: Heap, bin_: Row) -> Row:
    """The first bin after this one that holds a gap, or 0. O(1)."""
    word = index(bin_ >> 6)
    bits = heap.bins.occupied[word] & (-2 << (bin_ & 63))
    if bits == 0:
        words = heap.bins.summary & (-2 << word)
        if words == 0:
            return 0
        word = index(lowest_bit(words))
        bits = heap.bins.occupied[word]
    return index((word << 6) | lowest_bit(bits))


@kernel
def highest_bin(heap: Heap) -> Row:
    if heap.bins.summary == 0:
        return 0
    word = highest_bit(heap.bins.summary)
    return index((word << 6) | highest_bit(heap.bins.occupied[word]))
