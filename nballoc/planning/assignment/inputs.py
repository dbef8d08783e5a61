"""The parameters and constants that a caller hands to `bind` and `load`, checked."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from nballoc.allocators.arrays import Array
from nballoc.planning.assignment.buffer import Buffer

Parameters: TypeAlias = Mapping[str, Any] | Sequence[Any]
_NAMES_LISTED = 5


def checked_values(given: Any, buffers: Mapping[str, Buffer], role: str) -> dict[str, Array]:
    """An array for each buffer, in their order: of its shape, or else of its size in bytes."""
    if given is None:
        given = {}
    elif role == "parameter" and isinstance(given, list | tuple):
        if len(given) != len(buffers):
            expected = f"{len(buffers)} parameter(s) ({_listed(list(buffers))})"
            raise ValueError(f"expected {expected}, got {len(given)}")
        given = dict(zip(buffers, given, strict=True))
    elif not isinstance(given, Mapping):
        raise TypeError(f"{role}s must map names to arrays, not be a {type(given).__name__}")
    faults = []
    if missing := [name for name in buffers if name not in given]:
        faults.append(f"missing {role}(s): {_listed(missing)}")
    if extra := [name for name in given if name not in buffers]:
        faults.append(f"unknown {role}(s): {_listed(extra)}")
    if faults:
        raise ValueError("; ".join(faults))
    return {name: _checked(given[name], each, role) for name, each in buffers.items()}


def _checked(value: Any, buffer: Buffer, role: str) -> Array:
    what = f"{role} {buffer.name!r}"
    is_bytes = buffer._layout is None
    try:
        array = np.asarray(memoryview(value) if is_bytes and isinstance(value, bytes) else value)
    except ValueError as error:
        raise ValueError(f"{what} is not an array: {error}") from None
    if array.dtype.hasobject:
        raise TypeError(f"{what} must be an array of plain data, but holds Python objects")
    if is_bytes:
        if array.nbytes != buffer.size:
            raise ValueError(f"{what} must have a size of {buffer.size} bytes, got {array.nbytes}")
        return array
    if array.shape != buffer.shape:
        raise ValueError(f"{what} must have shape {buffer.shape}, got {array.shape}")
    if np.can_cast(array.dtype, buffer.dtype, "safe"):
        return array
    if type(value) in (list, tuple, int, float, complex) and _suits(array, buffer.dtype):
        return array.astype(buffer.dtype)
    raise ValueError(f"{what} must have dtype {buffer.dtype}, got {array.dtype}")


def _suits(numbers: Array, dtype: np.dtype[Any]) -> bool:
    """Python numbers have no dtype of their own: they may be rounded, but not wrapped around."""
    if numbers.dtype.kind in "iu" and dtype.kind in "iu":
        return np.array_equal(numbers.astype(dtype), numbers)
    return dtype.kind in "fc" and np.can_cast(numbers.dtype, dtype, "same_kind")


def _listed(names: list[Any]) -> str:
    rest = len(names) - _NAMES_LISTED
    return ", ".join(map(repr, names[:_NAMES_LISTED])) + f" and {rest:,} more" * (rest > 0)
