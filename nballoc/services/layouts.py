"""`Layout`: how bytes make an array. It travels as JSON, which the server keeps and never reads."""

import json
import warnings
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from nballoc.allocators import arrays
from nballoc.allocators.arrays import Array, Shape
from nballoc.allocators.dtypes import from_description, to_description
from nballoc.services.protocol import LARGEST_BODY


class Layout(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    order: Any

    @classmethod
    def of(cls, array: Array) -> "Layout":
        return cls(array.shape, array.dtype, arrays.order_of(array))

    @classmethod
    def checked(cls, shape: Any, dtype: Any, order: Any) -> "Layout":
        """From the arguments of `np.empty`."""
        dtype, shape = arrays.as_dtype(dtype), arrays.as_shape(shape)
        while dtype.subdtype is not None:
            shape, dtype = shape + dtype.shape, dtype.subdtype[0]
        arrays.check_order(order)
        arrays.byte_count(shape, dtype)
        return cls(shape, dtype, order)

    @property
    def nbytes(self) -> int:
        return arrays.byte_count(self.shape, self.dtype)

    def array_at(self, address: int, owner: object, *, readonly: bool) -> Array:
        """An array over memory that `owner` keeps valid. If read-only, it stays so."""
        memory = arrays.raw_bytes(address, self.nbytes, owner, readonly=readonly)
        return np.ndarray(self.shape, self.dtype, memory, 0, None, self.order)

    def encode(self) -> bytes:
        is_plain = self.dtype.fields is None and self.dtype.metadata is None
        return _encode_plain(self) if is_plain else _encode(self)

    @staticmethod
    def decode(text: bytes) -> "Layout":
        """Raises one of `protocol.PARSING_ERRORS` for what `encode` would not write.

        Raises `ImportError` for the dtype of a package that this process has not imported.
        """
        return _decode_plain(text) if len(text) < 256 and b"{" not in text else _decode(text)


def _encode(layout: Layout) -> bytes:
    try:
        description = to_description(layout.dtype)
    except TypeError as error:
        description = to_description(layout.dtype, metadata=False)
        warnings.warn(f"the dtype's metadata is lost: {error}", RuntimeWarning, stacklevel=6)
    if from_description(description) != layout.dtype:
        raise TypeError(f"dtype {layout.dtype} is not NumPy's own; put a view of its bytes")
    text = json.dumps([layout.shape, description, layout.order]).encode()
    if len(text) > LARGEST_BODY // 2:
        raise ValueError("this dtype has too many fields to send to a server")
    return text


def _decode(text: bytes) -> Layout:
    shape, description, order = json.loads(text)
    dtype = from_description(description)
    return Layout.checked(shape, dtype, order)._replace(dtype=dtype.base)


# A dtype with fields is not shared, since its names can be changed. Metadata is not in a key.
_encode_plain, _decode_plain = lru_cache(_encode), lru_cache(_decode)
