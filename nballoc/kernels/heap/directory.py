"""Find the row of an array from its address, which is all that NumPy passes when it frees.

The directory has an entry for each stretch of the device. At most one large array starts in a
stretch, and the entry names it. The rows of smaller arrays are in a leaf, which is made when it
is first needed. So large arrays cost next to nothing here, and small ones a sixteenth.

The functions for one array need no lock, because only its owner touches its place.
"""

from typing import Annotated, Any

import numpy as np

from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.language.addresses import array_at
from nballoc.compiler.language.atomics import atomic_load, compare_and_swap
from nballoc.compiler.language.intrinsics import index, likely, unlikely
from nballoc.kernels.tables import ROW_BYTES, Heap, Row
from nballoc.system import calloc, free

STRETCH_SHIFT = 16
STRETCH = 1 << STRETCH_SHIFT  # an array of this size is large

# `large` is the place in the stretch, counted from 1, << 32 | row. `leaf` is an address.
ENTRY = np.dtype([("large", np.int64), ("leaf", np.int64)], align=True)
ENTRY_BYTES = ENTRY.itemsize
Entry = Annotated[Any, ENTRY]

_entries_at, _rows_at = array_at(ENTRY), array_at(np.dtype(np.uint32))


@kernel
def _entry(heap: Heap, offset: int) -> Entry:
    return _entries_at(heap.directory, (offset >> STRETCH_SHIFT) + 1)[offset >> STRETCH_SHIFT]


@kernel
def _place(offset: int) -> int:
    return offset & (STRETCH - 1)


@routine
def _add_leaf(heap: Heap, entry: Entry) -> int:
    leaf = calloc(STRETCH >> heap.shift, ROW_BYTES)
    if not compare_and_swap(entry, "leaf", 0, leaf):
        free(leaf)
    return atomic_load(entry, "leaf")


@kernel
def enter_row(heap: Heap, offset: int, nbytes: int, row: Row) -> bool:
    """Note the row of an array's block or slab. Fails only for lack of memory."""
    entry = _entry(heap, offset)
    if nbytes >= STRETCH:
        entry.large = ((_place(offset) + 1) << 32) | row
        return True
    leaf = atomic_load(entry, "leaf")
    if unlikely(leaf == 0):
        leaf = _add_leaf(heap, entry)
    if likely(leaf != 0):
        _rows_at(leaf, STRETCH)[_place(offset) >> heap.shift] = row
    return leaf != 0


@kernel
def find_row(heap: Heap, offset: int) -> Row:
    entry = _entry(heap, offset)
    large = entry.large
    if (large >> 32) == _place(offset) + 1:
        return index(large)
    return _rows_at(entry.leaf, STRETCH)[_place(offset) >> heap.shift]


@kernel
def forget_row(heap: Heap, offset: int) -> None:
    """Call this before the block is deallocated, so that no stale entry hides a small array."""
    entry = _entry(heap, offset)
    if (entry.large >> 32) == _place(offset) + 1:
        entry.large = 0


@routine
def drop_leaves(heap: Heap, start: int, end: int) -> None:
    """Free the leaves of the stretches that lie wholly in [start, end), which holds no array."""
    for offset in range(
        (start + STRETCH - 1) & -STRETCH, (end & -STRETCH) if heap.directory else 0, STRETCH
    ):
        entry = _entry(heap, offset)
        if entry.leaf != 0:
            free(entry.leaf)
            entry.leaf = 0
