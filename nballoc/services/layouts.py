"""`Layout`: how bytes make an array. It travels as JSON, which the server keeps and never reads."""

import json
import re
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from nballoc.allocators.arrays import (
    Array,
    Shape,
    as_dtype,
    as_shape,
    byte_count,
    check_order,
    order_of,
    raw_bytes,
)
from nballoc.services.protocol import LARGEST_BODY

# What `dtype.str` gives. NumPy parses far more, and some of that crashes it.
_TYPE_STRING = re.compile(r"[<>|][biufcmMSUV]\d+(\[([1-9]\d*)?[A-Za-z]+\])?")


class Layout(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    order: Any

    @classmethod
    def of(cls, array: Array) -> "Layout":
        return cls(array.shape, array.dtype, order_of(array))

    @classmethod
    def checked(cls, shape: Any, dtype: Any, order: Any) -> "Layout":
        """From the arguments of `np.empty`."""
        dtype, shape = as_dtype(dtype), as_shape(shape)
        while dtype.subdtype is not None:
            shape, dtype = shape + dtype.shape, dtype.subdtype[0]
        check_order(order)
        byte_count(shape, dtype)
        return cls(shape, dtype, order)

    @property
    def nbytes(self) -> int:
        return byte_count(self.shape, self.dtype)

    def array_at(self, address: int, owner: object, *, readonly: bool) -> Array:
        """An array over memory that `owner` keeps valid. If read-only, it stays so."""
        memory = raw_bytes(address, self.nbytes, owner, readonly=readonly)
        return np.ndarray(self.shape, self.dtype, memory, 0, None, self.order)

    def encode(self) -> bytes:
        return _encode_plain(self) if self.dtype.fields is None else _encode(self)

    @staticmethod
    def decode(text: bytes) -> "Layout":
        """Raises one of `protocol.PARSING_ERRORS` for what `encode` would not write."""
        return _decode_plain(text) if len(text) < 256 and b"{" not in text else _decode(text)


def _encode(layout: Layout) -> bytes:
    description = _describe(layout.dtype)
    if _rebuild(description) != layout.dtype:
        raise TypeError(f"dtype {layout.dtype} is not NumPy's own; put a view of its bytes")
    text = json.dumps([layout.shape, description, layout.order]).encode()
    if len(text) > LARGEST_BODY // 2:
        raise ValueError("this dtype has too many fields to send to a server")
    return text


def _decode(text: bytes) -> Layout:
    shape, description, order = json.loads(text)
    dtype = _rebuild(description)
    return Layout.checked(shape, dtype, order)._replace(dtype=dtype.base)


# A dtype with fields is not shared, since its names can be changed.
_encode_plain, _decode_plain = lru_cache(_encode), lru_cache(_decode)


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
    match description:
        case str() if _TYPE_STRING.fullmatch(description):
            return np.dtype(description)
        case [base, shape]:
            return np.dtype((_rebuild(base), tuple(shape)))
        case {"names": _, "formats": list(formats)}:
            return np.dtype(description | {"formats": list(map(_rebuild, formats))})
    raise TypeError(f"dtype {description!r:.80} is not NumPy's own; put a view of its bytes")
