"""Subclasses of `ndarray`, of which only the items can be stored."""

import warnings
from typing import Any

import numpy as np

from nballoc.allocators.arrays import Array


def plain_array(values: Any, stacklevel: int) -> Array:
    """`np.asarray`, with a warning if that loses a mask, a unit or the like."""
    rows = values if isinstance(values, list | tuple) else [values]
    for sample in {type(row): row for row in rows}.values():
        if isinstance(sample, np.ndarray) and _has_more_than_items(sample):
            warnings.warn(_describe_loss(sample), RuntimeWarning, stacklevel + 1)
    return np.asarray(values)


def _has_more_than_items(array: Array) -> bool:
    has_attributes = getattr(array, "__dict__", None) or getattr(array, "__slots__", None)
    return bool(has_attributes) and type(array) is not np.memmap  # whose own only name its file


def _describe_loss(array: Array) -> str:
    if hasattr(array, "mask"):
        lost, advice = "its mask is", "store the mask too, and pass `array.data` or `filled()`"
    else:
        lost, advice = "its class and attributes are", "pass `np.asarray(array)` if you mean that"
    return f"only the items of a {type(array).__name__} are stored, and {lost} lost; {advice}"
