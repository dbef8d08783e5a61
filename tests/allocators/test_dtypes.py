"""What a piece keeps of an array, and the description of a dtype."""

import sys

import numpy as np
import pytest

from nballoc.allocators.dtypes import from_description, to_description
from tests.dtypes import DTYPES, assert_same, details, sample_of


@pytest.mark.parametrize("name", DTYPES)
def test_a_piece_gives_its_array_back(pool, name):
    original = sample_of(DTYPES[name])
    for copy_in in (pool.constant, pool.parameter):
        with copy_in(original) as piece:
            assert_same(pool.piece(piece.handle).view(), original)
    with pool.alloc(3, original.dtype) as piece:
        assert details(piece.view().dtype) == details(original.dtype)


def test_a_piece_keeps_any_object_in_a_dtype(pool):
    original = np.ones(2, np.dtype([((Ellipsis, "a"), "i4")], metadata={"kind": str}))
    with pool.constant(original) as piece:
        assert_same(piece.view(), original)


class Length(np.ndarray):
    def __array_finalize__(self, source):
        self.unit = "m"


MASKED = np.ma.array([1, 2], mask=[True, False])


@pytest.mark.parametrize(
    ("values", "lost"),
    [(MASKED, "mask"), ([MASKED, MASKED], "mask"), (np.ones(2).view(Length), "attributes")],
)
def test_what_a_subclass_loses_is_reported(pool, values, lost):
    for copy_in in (pool.constant, pool.parameter):
        with pytest.warns(RuntimeWarning, match=f"{lost} .* lost") as caught:
            copy_in(values)
        assert [each.filename for each in caught] == [__file__]


@pytest.mark.filterwarnings("error")
def test_a_subclass_that_loses_nothing_is_not(pool, tmp_path):
    for array in (np.memmap(tmp_path / "data", mode="w+", shape=3), np.rec.array([(1, 2.5)])):
        assert_same(pool.constant(array).view(), array)


def test_a_dtype_of_any_imported_package_has_a_description():
    dtype = np.dtype(pytest.importorskip("numpy._core._rational_tests").rational)
    assert from_description(to_description(dtype)) == dtype


def test_a_description_imports_nothing():
    with pytest.raises(ImportError, match="import 'this'"):
        from_description({"module": "this", "name": "s", "order": "<"})
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    "text",
    [
        *("|O8", "i4,O", "<m8[0s]", "<M8[s/0]"),
        {"module": "numpy", "name": "object_", "order": "|"},
        {"module": "builtins", "name": "object", "order": "|"},
    ],
)
def test_a_hostile_description_is_refused_at_any_depth(text):
    for description in (text, [text, [2]], {"names": ["a"], "formats": [text]}):
        with pytest.raises(TypeError, match="not NumPy's own"):
            from_description(description)
