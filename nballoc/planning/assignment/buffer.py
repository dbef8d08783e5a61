"""`Buffer`: one value of a program, with its size, its live range and its role."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from nballoc.allocators.arrays import BYTE, Shape, as_dtype, as_shape, byte_count
from nballoc.kinds import BufferKind
from nballoc.units import INT64_MAX, as_count, as_integer, require_type


@dataclass(frozen=True, slots=True, repr=False)
class Buffer:
    """`size` bytes that are live during `[lower, upper)`.

    Args:
        kind: its role, which decides what it may share an allocation with.
        parameter_number: for a parameter; by default the lowest number that no other has.
        is_tuple: gives it an allocation that nothing reuses.
        color: buffers of different colours never share an allocation.
        alias_of: the name of a buffer whose storage this one shares, from its first byte.
    """

    name: str
    size: int
    lower: int
    upper: int
    _: KW_ONLY
    kind: BufferKind = BufferKind.TEMP
    parameter_number: int | None = None
    is_tuple: bool = False
    color: int = 0
    alias_of: str | None = None
    _layout: tuple[Shape, np.dtype[Any]] | None = None  # a field, so that `replace` keeps it

    @classmethod
    def array(
        cls, name: str, shape: Any, dtype: Any, lower: int, upper: int, **keywords: Any
    ) -> Self:
        """A buffer that holds a C-ordered array. The keywords are those of `Buffer`."""
        try:
            item = as_dtype(dtype)
            layout = as_shape(shape) + item.shape, item.base
            size = byte_count(*layout)
        except (TypeError, ValueError) as error:
            raise _naming(name, error) from None
        return cls(name, size, lower, upper, _layout=layout, **keywords)

    @property
    def shape(self) -> Shape:
        """The shape of its bound array; `(size,)` unless `Buffer.array` made it."""
        return (self.size,) if self._layout is None else self._layout[0]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of its bound array; `uint8` unless `Buffer.array` made it."""
        return BYTE if self._layout is None else self._layout[1]

    def __post_init__(self) -> None:
        require_type(self.name, str, "a buffer's name must be a string")
        try:
            self._normalise()
            self._check()
        except (TypeError, ValueError) as error:
            raise _naming(self.name, error) from None

    def _normalise(self) -> None:
        put = object.__setattr__
        put(self, "size", as_count(self.size, "size"))
        put(self, "lower", as_integer(self.lower, "lower"))
        put(self, "upper", as_integer(self.upper, "upper"))
        put(self, "color", as_integer(self.color, "color"))
        put(self, "kind", BufferKind(self.kind))
        put(self, "is_tuple", bool(self.is_tuple))
        if self.parameter_number is not None:
            put(self, "parameter_number", as_count(self.parameter_number, "parameter_number"))

    def _check(self) -> None:
        if self.upper < self.lower:
            raise ValueError(f"upper {self.upper} is below lower {self.lower}")
        if abs(self.lower) >= INT64_MAX or self.upper > INT64_MAX:
            raise ValueError("its live range does not fit in 64 bits")
        if self.parameter_number is not None and self.kind != BufferKind.PARAMETER:
            raise ValueError(f"it has a parameter_number, but its kind is {self.kind.name}")
        require_type(self.alias_of, str | None, "alias_of must be a name")
        if self._layout is not None and byte_count(*self._layout) != self.size:
            raise ValueError(f"{self.size} bytes are not {self.dtype} of shape {self.shape}")

    def __repr__(self) -> str:
        is_array = self._layout is not None
        extent = f"{self.shape}, {str(self.dtype)!r}" if is_array else self.size
        parts = [f"{self.name!r}, {extent}, {self.lower}, {self.upper}"]
        if self.kind != BufferKind.TEMP:
            parts.append(f"kind=BufferKind.{self.kind.name}")
        defaults = {"parameter_number": None, "is_tuple": False, "color": 0, "alias_of": None}
        for field, default in defaults.items():
            if (value := getattr(self, field)) != default:
                parts.append(f"{field}={value!r}")
        return f"Buffer{'.array' * is_array}({', '.join(parts)})"


def _naming(name: str, error: Exception) -> Exception:
    kind = TypeError if isinstance(error, TypeError) else ValueError
    return kind(f"buffer {name!r}: {error}")
