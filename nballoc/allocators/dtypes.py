"""Dtypes as plain data, for where the object cannot go: cached compiled code, and a socket."""

import ast
import ctypes
import functools
import re
from typing import Any

import numpy as np

from nballoc.allocators.arrays import BYTE
from nballoc.compiler.llvm import immortal

# What `dtype.str` gives. NumPy parses far more, and some of that crashes it.
_TYPE_STRING = re.compile(r"[<>|][biufcmMSUV]\d+(\[([1-9]\d*)?[A-Za-z]+\])?")


def to_description(dtype: np.dtype[Any]) -> Any:
    """Unlike `dtype.descr`, this allows fields that overlap or are out of order."""
    if dtype.subdtype is not None:
        return [to_description(dtype.subdtype[0]), dtype.shape]
    if dtype.fields is None:
        return dtype.str
    fields: list[Any] = [dtype.fields[name] for name in dtype.names or ()]
    return {
        "names": dtype.names,
        "formats": [to_description(field[0]) for field in fields],
        "offsets": [field[1] for field in fields],
        "titles": [field[2] if len(field) > 2 else None for field in fields],
        "itemsize": dtype.itemsize,
        "aligned": dtype.isalignedstruct,
    }


def from_description(description: Any) -> np.dtype[Any]:
    """Undo `to_description`. The description may come from a hostile peer."""
    match description:
        case str() if _TYPE_STRING.fullmatch(description):
            return np.dtype(description)
        case [base, shape]:
            return np.dtype((from_description(base), tuple(shape)))
        case {"names": _, "formats": list(formats)}:
            return np.dtype(description | {"formats": list(map(from_description, formats))})
    raise TypeError(f"dtype {description!r:.80} is not NumPy's own; put a view of its bytes")


def describe(dtype: np.dtype[Any]) -> str:
    """The description as text, which `dtype_of` reads."""
    return repr(to_description(dtype))


@functools.cache
def label_for(dtype: np.dtype[Any]) -> int:
    """The address of a dtype's description, for a block's `label`."""
    return ctypes.addressof(immortal(ctypes.create_string_buffer(describe(dtype).encode())))


@functools.cache
def dtype_of(label: int) -> np.dtype[Any]:
    if label == 0:
        return BYTE
    return from_description(ast.literal_eval(ctypes.string_at(label).decode()))
