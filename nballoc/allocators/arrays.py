"""Shapes and dtypes as users give them, and arrays over memory that NumPy does not own."""

import functools
import math
from typing import Any, TypeAlias

import numpy as np

from nballoc.allocators.failures import too_big
from nballoc.units import INT64_MAX, as_count

Array: TypeAlias = np.ndarray[Any, Any]
Shape: TypeAlias = tuple[int, ...]
BYTE = np.dtype(np.uint8)
_SEQUENCES = tuple, list


def as_dtype(dtype: Any) -> np.dtype[Any]:
    """A NumPy dtype from anything that names one, Numba's number types included."""
    return _dtype_of_class(dtype) if type(dtype) is type else _checked_dtype(dtype)


def _checked_dtype(dtype: Any) -> np.dtype[Any]:
    is_numba_type = type(dtype).__module__.startswith("numba.")
    checked: np.dtype[Any] = np.dtype(str(dtype) if is_numba_type else dtype)
    if checked.hasobject:
        raise TypeError(f"dtype {checked} holds Python objects, which raw memory cannot")
    return checked if checked.itemsize or checked.kind not in "SU" else np.dtype((checked, 1))


_dtype_of_class = functools.lru_cache(_checked_dtype)


def as_shape(shape: Any) -> Shape:
    if type(shape) is not int and (
        isinstance(shape, _SEQUENCES) or (isinstance(shape, np.ndarray) and shape.ndim == 1)
    ):
        return tuple([as_count(extent, "a dimension") for extent in shape])
    return (as_count(shape, "a dimension"),)


def check_order(order: Any) -> None:
    if order not in ("C", "F"):
        raise ValueError(f"order must be 'C' or 'F', got {order!r}")


def byte_count(shape: Shape, dtype: np.dtype[Any]) -> int:
    nbytes = math.prod(shape) * dtype.itemsize
    if (nbytes or math.prod(extent or 1 for extent in shape) * dtype.itemsize) > INT64_MAX:
        raise too_big()
    return nbytes


def order_of(array: Array) -> str:
    return "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"


class RawMemory:
    """Bytes at an address, kept valid by `owner`.

    It has no buffer interface, so NumPy refuses to make a read-only array over it writable.
    """

    __slots__ = ("__array_interface__", "_owner")

    def __init__(self, address: int, nbytes: int, owner: object, *, readonly: bool) -> None:
        self._owner = owner
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (nbytes,),
            "data": (address, readonly),
        }


def raw_bytes(address: int, nbytes: int, owner: object, *, readonly: bool) -> Array:
    return np.asarray(RawMemory(address, nbytes, owner, readonly=readonly))
