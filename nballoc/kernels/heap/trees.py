"""Best fit keeps each bin of several sizes as a treap, ordered by (size, offset).

A node's priority is a hash of its row, so it needs no storage. Operations take O(log n) in
the number of gaps in the bin. The sentinel's `parent` is scratch: writing it saves null tests.
"""

from nballoc.compiler.decorators import kernel
from nballoc.compiler.language.intrinsics import index
from nballoc.compiler.language.wrapping import wrapping_mul
from nballoc.kernels.tables import Block, Heap, Row, block_at


@kernel
def priority(row: Row) -> Row:
    mixed = wrapping_mul(row, 0x9E3779B1) & 0xFFFFFFFF
    return index(wrapping_mul(mixed ^ (mixed >> 15), 0x2C1B3C6D))


@kernel
def precedes(one: Block, other: Block) -> bool:
    return (one.size < other.size) | ((one.size == other.size) & (one.offset < other.offset))


@kernel
def replace_child(heap: Heap, old: Row, new: Row) -> None:
    """Put `new` where `old` hangs."""
    node = block_at(heap, old)
    parent = block_at(heap, node.parent)
    if node.parent == 0:
        heap.bins.heads[node.bin] = new
    else:
        on_left = parent.left == old
        parent.left = new if on_left else parent.left
        parent.right = parent.right if on_left else new
    block_at(heap, new).parent = node.parent


@kernel
def rotate_up(heap: Heap, row: Row) -> None:
    """Swap a node with its parent, keeping the order."""
    node = block_at(heap, row)
    above = node.parent
    parent = block_at(heap, above)
    replace_child(heap, above, row)
    if parent.left == row:
        inner = node.right
        parent.left, node.right = inner, above
    else:
        inner = node.left
        parent.right, node.left = inner, above
    block_at(heap, inner).parent = above
    parent.parent = row


@kernel
def tree_insert(heap: Heap, row: Row) -> None:
    node = block_at(heap, row)
    node.left = node.right = node.parent = 0
    below = heap.bins.heads[node.bin]
    if below == 0:
        heap.bins.heads[node.bin] = row
        return
    above, on_left = below, False
    while below != 0:
        above = below
        parent = block_at(heap, above)
        on_left = precedes(node, parent)
        left, right = parent.left, parent.right
        below = left if on_left else right
    parent = block_at(heap, above)
    parent.left = row if on_left else parent.left
    parent.right = parent.right if on_left else row
    node.parent = above
    while node.parent != 0 and priority(row) > priority(node.parent):
        rotate_up(heap, row)


@kernel
def tree_remove(heap: Heap, row: Row) -> None:
    node = block_at(heap, row)
    while node.left != 0 and node.right != 0:
        rotate_up(heap, node.left if priority(node.left) > priority(node.right) else node.right)
    replace_child(heap, row, index(node.left | node.right))


@kernel
def smallest_fit(heap: Heap, root: Row, size: int) -> Row:
    """The first node with at least `size` bytes, or 0."""
    found = index(0)
    while root != 0:
        node = block_at(heap, root)
        fits, left, right = node.size >= size, node.left, node.right
        found = root if fits else found
        root = left if fits else right
    return found
