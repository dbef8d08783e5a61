"""The array type that the planning kernels take."""

from typing import Annotated, Any

import numpy as np
from numba import types

Ints = Annotated[np.ndarray[Any, Any], types.int64[::1]]  # contiguous; nothing checks that


def ints(values: Any) -> Ints:
    return np.ascontiguousarray(values, np.int64)


def frozen(array: Ints) -> Ints:
    array.flags.writeable = False
    return array
