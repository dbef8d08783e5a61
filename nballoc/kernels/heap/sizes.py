"""Sizes as small floating-point numbers: bins for gaps, and classes for thread caches."""

import numpy as np

from nballoc.compiler.decorators import kernel
from nballoc.compiler.language.intrinsics import highest_bit, index
from nballoc.compiler.language.wrapping import wrapping_sub
from nballoc.kernels.tables import Row

BIN_BITS = 5  # 32 bins for each doubling
EXACT_BINS = 2 << BIN_BITS  # each bin below this holds one size
CLASS_BITS = 3  # 8 classes for each doubling: rounding wastes under an eighth
_FINEST_SHIFT = 6  # classes are at least 64 bytes apart
_CLASS_FLOOR = 1 << (_FINEST_SHIFT + CLASS_BITS)
_MOST_ZEROS = 64 - _CLASS_FLOOR.bit_length()


@kernel
def bin_of(size: int, shift: int) -> Row:
    """The bin of a gap, rounding down."""
    units = size >> shift
    exponent = highest_bit(units | (1 << BIN_BITS)) - BIN_BITS
    return index((units >> exponent) + (exponent << BIN_BITS))


@kernel
def class_of(nbytes: int) -> Row:
    """The size class of a request, rounding up. Never 0; sizes below 1 get unused classes."""
    last = wrapping_sub(nbytes, 1)
    zeros = 63 - highest_bit(last | _CLASS_FLOOR)
    leading_bits = np.int64(np.uint64(last << zeros) >> np.uint64(63 - CLASS_BITS))
    return index(leading_bits + 1 + ((_MOST_ZEROS - zeros) << CLASS_BITS))


@kernel
def class_size(nbytes: int) -> int:
    """The largest request in the class of this one."""
    last = wrapping_sub(nbytes, 1)
    exponent = highest_bit(last | _CLASS_FLOOR) - CLASS_BITS
    return ((last >> exponent) + 1) << exponent
