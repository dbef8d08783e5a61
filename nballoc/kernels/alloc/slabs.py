"""Once a pool holds very many small arrays, it packs further ones into slabs.

A row for each would take more memory than the array. A slab is one block of 64 equal slots. Its
row has a bit for each vacant slot in `label`, and in `bin` the stride, plus 1 if each slot starts
with a meminfo. Slabs of one such shape that have a vacant slot are in a list. A packed array's
handle is negative, and has its slot in the place of a size class. All here needs the lock.
"""

from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.language.intrinsics import bit_count, index, likely, lowest_bit
from nballoc.compiler.language.wrapping import wrapping_sub
from nballoc.kernels import tables
from nballoc.kernels.alloc.carving import carve_rarely
from nballoc.kernels.heap.coalesce import coalesce_rarely
from nballoc.kernels.heap.growth import fits_cap
from nballoc.kernels.heap.pages import touch
from nballoc.kernels.tables import (
    LARGEST_SMALL,
    Block,
    Heap,
    Row,
    Thread,
    aligned,
    block_at,
    class_in,
    row_of,
)

SLOTS = 64
HEADER = tables.MEMINFO_BYTES
_PACKED = -(2**63)
_ALL_VACANT = -1

_MANY = 16384  # small blocks
_SPARED = 64  # one request in so many still gets a block, so that a loop's temporaries are cached
_ALIGNED_BYTES = 32 << 20  # beyond so many in slabs, `least_alignment` applies


@kernel
def stride_of(slab: Block) -> int:
    return slab.bin & -2


@kernel
def header_of(slab: Block) -> int:
    return (slab.bin & 1) * HEADER


@kernel
def array_count(slab: Block) -> int:
    return SLOTS - bit_count(slab.label)


@kernel
def start_of(heap: Heap, handle: int) -> int:
    """The offset of a block, or of a packed array's slot."""
    block = block_at(heap, row_of(handle))
    return (
        block.offset if likely(handle > 0) else block.offset + class_in(handle) * stride_of(block)
    )


@kernel
def bytes_of(heap: Heap, handle: int) -> int:
    """What was asked for, or for a packed array what there is room for."""
    block = block_at(heap, row_of(handle))
    return block.nbytes if likely(handle > 0) else stride_of(block) - header_of(block)


@kernel
def handle_at(heap: Heap, row: Row, offset: int) -> int:
    """The handle of the array at an offset, which lies in this row."""
    block = block_at(heap, row)
    if likely(tables.state_of(block) != tables.SLAB):
        return tables.handle_of(heap, row)
    return _PACKED | (((offset - block.offset) // stride_of(block)) << tables.CLASS_SHIFT) | row


@kernel
def should_pack(heap: Heap, nbytes: int) -> bool:
    if likely(heap.caches.small_blocks < _MANY) or not 0 < nbytes <= LARGEST_SMALL:
        return False
    heap.slabs.requests += 1
    most_blocks = 2 * _MANY + heap.slabs.size // LARGEST_SMALL
    is_spared = heap.slabs.requests % _SPARED == 0 and heap.caches.small_blocks < most_blocks
    return not is_spared and (heap.recording | heap.debug) == 0 and heap.mask < HEADER


@kernel
def _list_of(shape: int) -> Row:
    return index((shape >> 3) | (shape & 1))


@kernel
def _enlist(heap: Heap, row: Row) -> None:
    slab = block_at(heap, row)
    slab.left, slab.right = 0, heap.slabs.lists[_list_of(slab.bin)]
    block_at(heap, slab.right).left = row
    heap.slabs.lists[_list_of(slab.bin)] = row


@kernel
def _delist(heap: Heap, slab: Block) -> None:
    block_at(heap, slab.right).left = slab.left
    if slab.left != 0:
        block_at(heap, slab.left).right = slab.right
    else:
        heap.slabs.lists[_list_of(slab.bin)] = slab.right


@kernel
def _new_slab(heap: Heap, thread: Thread, shape: int) -> Row:
    row = carve_rarely(heap, thread, SLOTS * (shape & -2))
    if row != 0:
        slab = block_at(heap, row)
        tables.set_class(slab, 0)
        tables.set_state(slab, tables.SLAB)
        slab.bin, slab.label, slab.nbytes = shape, _ALL_VACANT, 0
        heap.slabs.size += slab.size
        heap.slabs.vacant += slab.size
        touch(heap, slab)
        _enlist(heap, row)
    return row


@routine
def pack(heap: Heap, thread: Thread, nbytes: int, with_header: int) -> int:
    """The handle of a slot, or 0 if there is no room."""
    shape = aligned(heap, nbytes)
    if with_header:
        shape = ((nbytes + 2 * HEADER - 1) & -HEADER) | 1
    elif heap.slabs.size > _ALIGNED_BYTES:
        shape = (nbytes + heap.slabs.least_alignment - 1) & -heap.slabs.least_alignment
    row = heap.slabs.lists[_list_of(shape)] or _new_slab(heap, thread, shape)
    slab = block_at(heap, row)
    if row == 0 or not fits_cap(heap, stride_of(slab)):
        return 0
    slot = lowest_bit(slab.label)
    slab.label &= wrapping_sub(slab.label, 1)
    slab.nbytes += stride_of(slab) - header_of(slab)
    heap.slabs.vacant -= stride_of(slab)
    if slab.label == 0:
        _delist(heap, slab)
    return _PACKED | (slot << tables.CLASS_SHIFT) | row


@routine
def unpack(heap: Heap, handle: int) -> None:
    """Vacate a slot. An empty slab becomes a gap, and an inherited one serves nobody again."""
    slab = block_at(heap, row_of(handle))
    was_full, is_inherited = slab.label == 0, (slab.stamp & tables.INHERITED) != 0
    slab.label |= 1 << class_in(handle)
    slab.nbytes -= stride_of(slab) - header_of(slab)
    if not is_inherited:
        heap.slabs.vacant += stride_of(slab)
        if was_full:
            _enlist(heap, row_of(handle))
    if slab.label == _ALL_VACANT:
        if is_inherited:
            heap.inherited -= slab.size
        else:
            _delist(heap, slab)
            heap.slabs.vacant -= slab.size
            heap.slabs.size -= slab.size
        coalesce_rarely(heap, row_of(handle))
