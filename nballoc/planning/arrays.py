"""Arrays of integers, as the planning kernels need them."""

from typing import Annotated, Any

import numpy as np
from numba import types

Ints = Annotated[np.ndarray[Any, Any], types.int64[::1]]  # contiguous; nothing checks that
Floats = Annotated[np.ndarray[Any, Any], np.dtype(np.float64)]  # as a field of a `Struct`
Rows = np.ndarray[Any, Any]  # of a structured dtype


def ints(values: Any) -> Ints:
    return np.ascontiguousarray(values, np.int64)


def zeros(count: int) -> Ints:
    return np.zeros(count, np.int64)


def doubled(rows: Rows) -> Rows:
    """A copy of twice the length. Its second half is not touched, so it costs no memory yet."""
    longer = np.empty(2 * len(rows), rows.dtype)
    longer.view(np.uint8)[: rows.nbytes] = rows.view(np.uint8)  # NumPy copies records slowly
    return longer


def frozen(array: Ints) -> Ints:
    array.flags.writeable = False
    return array


def ranks(order: Ints) -> Ints:
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    return rank


def stable_order(values: Ints) -> Ints:
    """A stable `argsort`, several times faster on large arrays.

    NumPy sorts plain integers much faster than indices. So this is a radix sort of one or two
    passes, each of which sorts words that hold a wide digit above a position.
    """
    order = positions = np.arange(len(values))
    rest = (values - (values.min() if len(values) else 0)).view(np.uint64)
    shift = len(values).bit_length()
    for low in range(0, int(rest.max(initial=0)).bit_length(), 64 - shift):
        words = ((rest[order] >> low) if low else rest) << shift
        words |= positions.view(np.uint64)
        words.sort()
        words &= (1 << shift) - 1
        order = order[words.view(np.int64)] if low else words.view(np.int64)
    return order


def order_by(*keys: Ints) -> Ints:
    """A stable `argsort` by the first key, then the next; several times faster than `lexsort`."""
    order = stable_order(keys[0])
    if len(keys) > 1:  # only the rows that tie need the other keys
        first = keys[0][order]
        is_same = first[1:] == first[:-1]
        tied = np.flatnonzero(np.append(False, is_same) | np.append(is_same, False))
        if len(tied):
            rows = order[tied]
            by_rest = order_by(*(key[rows] for key in keys[1:]))
            order[tied] = rows[by_rest[stable_order(first[tied][by_rest])]]
    return order
