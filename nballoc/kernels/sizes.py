"""Sizes as small floating-point numbers: bins for gaps, and classes for thread caches."""

from nballoc.kernels.compiler import kernel
from nballoc.kernels.intrinsics import highest_bit, index
from nballoc.kernels.tables import Row

BIN_BITS = 5  # 32 bins for each doubling
CLASS_BITS = 3  # 8 classes for each doubling: rounding wastes under an eighth


@kernel
def bin_of(size: int, shift: int) -> Row:
    """The bin of a gap, rounding down. Up to 64 units of 2**shift, a bin holds one size."""
    units = size >> shift
    exponent = highest_bit(units | 1 << BIN_BITS) - BIN_BITS
    return index((units >> exponent) + (exponent << BIN_BITS))


@kernel
def class_of(nbytes: int, mask: int) -> Row:
    """The size class of a request of at least one byte, rounding up. Never 0."""
    exponent = highest_bit(nbytes - 1 | (mask + 1) << CLASS_BITS) - CLASS_BITS
    return index((nbytes - 1 >> exponent) + 1 + (exponent << CLASS_BITS))


@kernel
def class_size(nbytes: int, mask: int) -> int:
    """The size of every block in the class of this request."""
    exponent = highest_bit(nbytes - 1 | (mask + 1) << CLASS_BITS) - CLASS_BITS
    return (nbytes - 1 >> exponent) + 1 << exponent
