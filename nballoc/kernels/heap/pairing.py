"""Best fit keeps each bin of one exact size as a pairing heap, lowest offset on top.

A gap's `left` is its first child, `right` its next sibling, and `parent` whichever gap links to
it. Insertion is O(1) and removal amortised O(log n), with far fewer unpredictable branches than
in a tree. The sentinel's `parent` is scratch.
"""

from nballoc.compiler.decorators import kernel
from nballoc.compiler.language.intrinsics import index
from nballoc.kernels.tables import Heap, Row, block_at


@kernel
def _meld(heap: Heap, one: Row, other: Row) -> Row:
    """Hang the higher of two trees under the lower. The caller sets the new top's own links."""
    in_order = block_at(heap, one).offset < block_at(heap, other).offset
    top_row = one if in_order else other
    child_row = index(one ^ other ^ top_row)
    top, child = block_at(heap, top_row), block_at(heap, child_row)
    sibling = top.left
    child.parent, child.right = top_row, sibling
    block_at(heap, sibling).parent = child_row
    top.left = child_row
    return top_row


@kernel
def _meld_siblings(heap: Heap, row: Row) -> Row:
    """Meld a list in pairs from the left, and then the pairs from the right."""
    pairs = index(0)
    while row != 0:
        second = block_at(heap, row).right
        following = index(0)
        if second != 0:
            following = block_at(heap, second).right
            row = _meld(heap, row, second)
        block_at(heap, row).right = pairs
        pairs, row = row, following
    top, row = pairs, block_at(heap, pairs).right
    while row != 0:
        following = block_at(heap, row).right
        top, row = _meld(heap, top, row), following
    return top


@kernel
def pairing_insert(heap: Heap, row: Row) -> None:
    gap = block_at(heap, row)
    gap.left, top = 0, heap.bins.heads[gap.bin]
    if top != 0:
        row = _meld(heap, top, row)
    block_at(heap, row).parent = block_at(heap, row).right = 0
    heap.bins.heads[gap.bin] = row


@kernel
def pairing_remove(heap: Heap, row: Row) -> None:
    """The gap's children, melded into one, take its place."""
    gap = block_at(heap, row)
    above, sibling = gap.parent, gap.right
    heir = sibling
    if gap.left != 0:
        heir = _meld_siblings(heap, gap.left)
        block_at(heap, heir).right = sibling
        block_at(heap, sibling).parent = heir
    block_at(heap, heir).parent = above
    if above == 0:
        heap.bins.heads[gap.bin] = heir
    else:
        parent = block_at(heap, above)
        is_first = parent.left == row
        parent.left = heir if is_first else parent.left
        parent.right = parent.right if is_first else heir
