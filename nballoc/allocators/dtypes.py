"""Dtypes as plain data, for where the object cannot go: cached compiled code, and a socket."""

import ctypes
import functools
import importlib
import json
import re
import sys
from contextlib import suppress
from typing import Any

import numpy as np

from nballoc.allocators.arrays import BYTE

# What `dtype.str` gives. NumPy parses far more, and some of that crashes it.
_TYPE_STRING = re.compile(r"[<>|][biufcmMSUV]\d+(\[([1-9]\d*)?[A-Za-z]+\])?")
_FIRST_REGISTERED = 256  # NPY_USERDEF: the `num` of the first dtype that another package adds


def to_description(dtype: np.dtype[Any], *, metadata: bool = True) -> Any:
    """Values that JSON holds. Unlike `dtype.descr`, it allows fields in any arrangement.

    Raises `TypeError` for a title, or metadata, that is not made of Python's literals.
    """
    describe_part = functools.partial(to_description, metadata=metadata)
    description: Any
    if dtype.subdtype is not None:
        description = [describe_part(dtype.subdtype[0]), dtype.shape]
    elif dtype.fields is None:
        description = _describe_scalar(dtype)
    else:
        fields: list[Any] = [dtype.fields[name] for name in dtype.names or ()]
        description = {
            "names": dtype.names,
            "formats": [describe_part(field[0]) for field in fields],
            "offsets": [field[1] for field in fields],
            "titles": [_to_plain(field[2]) if len(field) > 2 else None for field in fields],
            "itemsize": dtype.itemsize,
            "aligned": dtype.isalignedstruct,
        }
        if dtype.type is not np.void:  # a record, or a number whose parts have names
            base = "record" if dtype.type is np.record else _describe_scalar(dtype)
            description = {"base": base, "fields": description}
    if metadata and dtype.metadata is not None:
        return {"dtype": description, "metadata": _to_plain(dict(dtype.metadata))}
    return description


def _describe_scalar(dtype: np.dtype[Any]) -> Any:
    if dtype.num < _FIRST_REGISTERED:
        return dtype.str
    return {"module": dtype.type.__module__, "name": dtype.type.__name__, "order": dtype.str[0]}


def from_description(description: Any) -> np.dtype[Any]:
    """Undo `to_description`. The description may come from a hostile peer."""
    match description:
        case str() if _TYPE_STRING.fullmatch(description):
            return np.dtype(description)
        case [base, shape]:
            return np.dtype((from_description(base), tuple(shape)))
        case {"names": _, "formats": list(formats)}:
            parts = {"formats": list(map(from_description, formats))}
            if "titles" in description:
                parts["titles"] = list(map(_from_plain, description["titles"]))
            return np.dtype(description | parts)
        case {"base": base, "fields": fields}:
            scalar: Any = np.record if base == "record" else from_description(base)
            return np.dtype((scalar, from_description(fields)))
        case {"dtype": dtype, "metadata": metadata}:
            return np.dtype(from_description(dtype), metadata=_from_plain(metadata))
        case {"module": str(module), "name": str(name), "order": "<" | ">" | "|" as order}:
            if (registered := _registered_dtype(module, name)) is not None:
                is_swapped = order not in ("|", registered.str[0])
                return registered.newbyteorder() if is_swapped else registered
    raise TypeError(f"dtype {description!r:.80} is not NumPy's own; put a view of its bytes")


def _registered_dtype(module: str, name: str) -> np.dtype[Any] | None:
    """A peer must not choose what this process imports, so only one fixed name ever is."""
    if module == "ml_dtypes":
        with suppress(ModuleNotFoundError):
            importlib.import_module("ml_dtypes")
    if module not in sys.modules:
        raise ImportError(f"the array's dtype is {name!r:.80}; import {module!r:.80} to read it")
    scalar = getattr(sys.modules[module], "__dict__", {}).get(name)
    if isinstance(scalar, type) and issubclass(scalar, np.generic) and scalar.__module__ != "numpy":
        dtype = np.dtype(scalar)
        return dtype if dtype.num >= _FIRST_REGISTERED else None
    return None


def _to_plain(value: Any) -> Any:
    """JSON has no bytes and no tuples, and only text for keys."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is bytes:
        return {"bytes": value.hex()}
    if kind in (tuple, list, dict):
        return {kind.__name__: list(map(_to_plain, value.items() if kind is dict else value))}
    raise TypeError(f"{value!r:.80} in a dtype cannot be sent: it is not a plain Python value")


def _from_plain(plain: Any) -> Any:
    match plain:
        case {"bytes": digits}:
            return bytes.fromhex(digits)
        case {"tuple": items}:
            return tuple(map(_from_plain, items))
        case {"list": items}:
            return list(map(_from_plain, items))
        case {"dict": items}:
            return dict(map(_from_plain, items))
    return plain


def describe(dtype: np.dtype[Any]) -> str:
    """The description as JSON, for the `label` of a piece that compiled code makes."""
    return json.dumps(to_description(dtype, metadata=False))


@functools.cache
def dtype_of(label: int) -> np.dtype[Any]:
    if label == 0:
        return BYTE
    return from_description(json.loads(ctypes.string_at(label)))
