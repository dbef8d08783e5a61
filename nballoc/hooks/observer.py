"""The routines of a running profile, through which the hooks tell it of what they serve."""

import numpy as np

from nballoc.compiler.decorators import kernel
from nballoc.compiler.language.addresses import call_pointer, global_record
from nballoc.compiler.language.intrinsics import unlikely

# The first two take an address and a byte count, the third an address, the last nothing. 0 is none.
_FIELDS = ("numpy_made", "numba_made", "gone", "object_made")
OBSERVER, observer = global_record("nballoc.observer", np.dtype([(name, "i8") for name in _FIELDS]))


@kernel
def tell(function: int, address: int, nbytes: int) -> None:
    if unlikely(function != 0):
        call_pointer(function, address, nbytes, 0)
