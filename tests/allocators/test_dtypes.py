"""The one description of a dtype, which pieces and services share."""

import numpy as np
import pytest

from nballoc.allocators.dtypes import from_description

DTYPES = {
    "aligned_with_title": np.dtype([("a", "u1"), (("a title", "b"), "f8")], align=True),
    "aligned_inside_packed": np.dtype([("a", "u1"), ("b", np.dtype("u1,f4", align=True), (2,))]),
    "titles_that_are_not_text": np.dtype([(((1, 2), "a"), "i4"), ((b"title", "b"), "i2")]),
    "overlapping": np.dtype({"names": ["x", "y"], "formats": ["i4", "i2"], "offsets": [2, 0]}),
    "big_endian": np.dtype(">u2"),
    "time_step": np.dtype("m8[25s]"),
}


@pytest.mark.parametrize("name", DTYPES)
def test_a_dtype_round_trips_through_a_constant(pool, name):
    dtype = DTYPES[name]
    original = np.ones(3, dtype)
    with pool.constant(original) as piece:
        view = piece.view()
        assert (view.dtype, repr(view.dtype)) == (dtype, repr(dtype))
        assert view.dtype.isalignedstruct == dtype.isalignedstruct
        assert np.array_equal(view, original)


@pytest.mark.parametrize("text", ["|O8", "i4,O", "<m8[0s]", "<M8[s/0]"])
def test_a_hostile_description_is_refused_at_any_depth(text):
    for description in (text, [text, [2]], {"names": ["a"], "formats": [text]}):
        with pytest.raises(TypeError, match="not NumPy's own"):
            from_description(description)
