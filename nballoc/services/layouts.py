"""The shape, dtype and order of an array as JSON, which the server keeps and never reads."""

import json
from typing import Any

import numpy as np

from nballoc.allocators.arrays import Shape, as_dtype
from nballoc.services.protocol import LARGEST_BODY


def encode_layout(shape: Shape, dtype: np.dtype[Any], order: str) -> bytes:
    description = _describe(dtype)
    if _rebuild(description) != dtype:
        raise TypeError(f"dtype {dtype} is not one of NumPy's own; put a view of its bytes")
    layout = json.dumps([shape, description, order]).encode()
    if len(layout) > LARGEST_BODY // 2:
        raise ValueError("this dtype has too many fields to send to a server")
    return layout


def decode_layout(layout: bytes) -> tuple[Shape, np.dtype[Any], Any]:
    shape, description, order = json.loads(layout)
    dtype = _rebuild(description)
    as_dtype(dtype)  # refuses Python objects
    return tuple(shape), dtype, order


def _describe(dtype: np.dtype[Any]) -> Any:
    """Unlike `dtype.descr`, this allows fields that overlap or are out of order."""
    if dtype.subdtype is not None:
        return [_describe(dtype.subdtype[0]), dtype.shape]
    if dtype.fields is None:
        return dtype.str
    fields: list[Any] = [dtype.fields[name] for name in dtype.names or ()]
    return {
        "names": dtype.names,
        "formats": [_describe(field[0]) for field in fields],
        "offsets": [field[1] for field in fields],
        "titles": [field[2] if len(field) > 2 else None for field in fields],
        "itemsize": dtype.itemsize,
        "aligned": dtype.isalignedstruct,
    }


def _rebuild(description: Any) -> np.dtype[Any]:
    if isinstance(description, list):
        return np.dtype((_rebuild(description[0]), tuple(description[1])))
    if isinstance(description, dict):
        description = description | {"formats": list(map(_rebuild, description["formats"]))}
    return np.dtype(description)
