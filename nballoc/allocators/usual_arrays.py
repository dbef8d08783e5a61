"""`empty` and `zeros` for the usual arguments, all in one native call.

The usual arguments are a number or a short tuple, a numeric type and C order. For any other, and
after any failure, the call gives None and Python takes over.
"""

import numpy as np

from nballoc.compiler.decorators import entry, kernel
from nballoc.compiler.language.addresses import global_record, scratch, words_at
from nballoc.compiler.language.intrinsics import below
from nballoc.compiler.language.llvm import immortal
from nballoc.compiler.runtime import objects
from nballoc.compiler.runtime.objects import Object, known, type_of
from nballoc.kernels.alloc.references import new_array, on_last_reference
from nballoc.kernels.tables import Heap, heap_at, meminfo_from, process

_MOST_AXES = 4
_MOST_BYTES = 2**31

_DTYPES = immortal([np.dtype(code) for code in "dfqlihbQLIHB?DFe"])
_SPELLINGS = [
    *((spelling, dtype) for dtype in _DTYPES for spelling in (dtype.type, dtype)),
    *((kind, np.dtype(kind)) for kind in (float, int, bool, complex)),
]
_COUNT = len(_SPELLINGS)
_TABLE, _table = global_record("nballoc.dtypes", np.dtype([("rows", np.int64, (_COUNT, 3))]))
_TABLE["rows"] = [(id(spelling), id(dtype), dtype.itemsize) for spelling, dtype in _SPELLINGS]


@kernel
def _extent(value: int) -> int:
    """A positive number that is not large, or else 0."""
    extent = objects.as_int64(value, scratch()) if type_of(value) == known().int else 0
    return extent if below(extent, _MOST_BYTES) else 0


@entry
def usual_array(
    address: int, serial: int, shape: Object, dtype: Object, order: Object, flags: int
) -> Object:
    return _usual_array(heap_at(address), serial, shape, dtype, order, flags)


@kernel
def _usual_array(heap: Heap, serial: int, shape: int, dtype: int, order: int, flags: int) -> int:
    rows, row = _table().rows, 0
    while row < _COUNT and rows[row, 0] != dtype:
        row += 1
    is_tuple = type_of(shape) == known().tuple
    ndim = objects.tuple_size(shape) if is_tuple else 1
    if row == _COUNT or ndim > _MOST_AXES or order != known().c or process().listening:
        return 0
    extents, nbytes = scratch(), rows[row, 2]
    for axis in range(ndim):
        extent = _extent(objects.tuple_item(shape, axis) if is_tuple else shape)
        words_at(extents, ndim)[axis], nbytes = extent, nbytes * extent
        if not below(nbytes - 1, _MOST_BYTES):
            return 0
    meminfo = new_array(heap, serial, nbytes, flags)
    if meminfo == 0:
        return 0
    owner = objects.new_owner(meminfo)
    if owner == 0:
        on_last_reference(meminfo_from(meminfo), heap)
        return 0
    return objects.new_ndarray(rows[row, 1], ndim, extents, meminfo_from(meminfo).data, owner)
