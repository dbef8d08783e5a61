"""Dtypes that are easy to damage, for all that stores an array."""

import ml_dtypes
import numpy as np

_HALVES = [("low", "<i2"), ("high", "<i2")]
DTYPES = {
    "aligned_with_title": np.dtype([("a", "u1"), (("a title", "b"), "f8")], align=True),
    "aligned_inside_packed": np.dtype([("a", "u1"), ("b", np.dtype("u1,f4", align=True), (2,))]),
    "aligned": np.dtype("i4,f4", align=True),
    "equal_but_packed": np.dtype("i4,f4"),
    "titles_that_are_not_text": np.dtype([(((1, 2), "a"), "i4"), ((b"title", "b"), "i2")]),
    "overlapping": np.dtype({"names": ["x", "y"], "formats": ["i4", "i2"], "offsets": [2, 0]}),
    "number_with_parts": np.dtype(("<i4", _HALVES)),
    "record": np.dtype((np.record, _HALVES)),
    "big_endian": np.dtype(">u2"),
    "metadata": np.dtype(">u2", metadata={"enum": {1: b"on"}, "axes": [("x", 0.5)]}),
    "metadata_inside": np.dtype([("a", np.dtype("f4", metadata={"unit": "m"}))], metadata={}),
    "time_step": np.dtype("m8[25s]"),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
    "swapped_bfloat16": np.dtype(ml_dtypes.bfloat16).newbyteorder(),
    "float8": np.dtype(ml_dtypes.float8_e5m2),
    "int4": np.dtype(ml_dtypes.int4),
    "bfloat16_inside": np.dtype([("a", "u1"), ("b", ml_dtypes.bfloat16, (2,))], align=True),
}


def sample_of(dtype):
    return np.arange(1, 4).astype(dtype)


def details(dtype):
    """All about a dtype, including what `==` ignores."""
    parts = [details(dtype[name]) for name in dtype.names or ()]
    base = dtype.subdtype and details(dtype.base)
    return dtype, dtype.str, dtype.type, dtype.isalignedstruct, dtype.metadata, parts, base


def assert_same(array, original):
    assert details(array.dtype) == details(original.dtype)
    assert array.shape == original.shape
    assert (array == original).all()
