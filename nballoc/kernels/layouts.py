"""Build the dtypes of `tables.py`. A field is as NumPy takes it, or the name of an int64."""

from collections.abc import Iterator
from typing import Any

import numpy as np

CACHE_LINE = 64

Field = tuple[Any, ...] | str
_Placed = tuple[str, Any, int]  # a name, a dtype and an offset


def record_of(*fields: Field) -> np.dtype[Any]:
    pairs = [(field, np.int64) if isinstance(field, str) else field for field in fields]
    return np.dtype(pairs, align=True)


def record_of_lines(*lines: list[Field]) -> np.dtype[Any]:
    """Each list of fields starts a cache line."""
    fields, end = list[_Placed](), 0
    for line in lines:
        fields += _fields_of(record_of(*line), end)
        end += -(-record_of(*line).itemsize // CACHE_LINE) * CACHE_LINE
    return _joined(fields, end)


def with_overlay(record: np.dtype[Any], name: str, over: str) -> np.dtype[Any]:
    """Add an int64 that shares the bytes of the field `over`, as in a C union."""
    fields = list(_fields_of(record))
    offset = next(offset for each, _, offset in fields if each == over)
    return _joined([*fields, (name, np.int64, offset)], record.itemsize)


def flattened(record: np.dtype[Any]) -> np.dtype[Any]:
    """The same bytes, with "part.field" for each field of a nested record."""
    fields = list[_Placed]()
    for name, dtype, offset in _fields_of(record):
        inner = [(f"{name}.{each}", kind, at) for each, kind, at in _fields_of(dtype, offset)]
        fields += inner or [(name, dtype, offset)]
    return _joined(fields, record.itemsize)


def _fields_of(record: np.dtype[Any], start: int = 0) -> Iterator[_Placed]:
    for name, field in (record.fields or {}).items():
        yield name, field[0], start + field[1]


def _joined(fields: list[_Placed], itemsize: int) -> np.dtype[Any]:
    columns = zip(("names", "formats", "offsets"), zip(*fields, strict=True), strict=True)
    layout: Any = dict(columns, itemsize=itemsize)
    return np.dtype(layout, align=True)
