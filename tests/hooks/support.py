import numpy as np
from numba import njit


@njit
def compiled_bytes(nbytes):
    return np.empty(nbytes, np.uint8)


def numpy_bytes(nbytes):
    return np.empty(nbytes, np.uint8)


MAKERS = [numpy_bytes, compiled_bytes]
