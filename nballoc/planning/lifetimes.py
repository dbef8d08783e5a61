"""`Lifetimes`: a table of buffers, each with a size and a live range."""

import functools
import os
import warnings
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from nballoc._numpy_handler import unhooked
from nballoc._units import INT64_MAX, format_bytes, parse_bytes
from nballoc.display.style import counted
from nballoc.planning import csv_reader, csv_writer, displays
from nballoc.planning.arrays import Ints, frozen
from nballoc.planning.events import find_overlap, live_bytes

_TOTALS = ("total", "totals", "sum", "grand total")
_TOTAL_LIMIT = 2**61  # leaves the planner room to add any two offsets


class _RowError(ValueError):
    def __init__(self, row: int, cause: str) -> None:
        super().__init__(row, cause)
        self.row, self.cause = row, cause

    def __str__(self) -> str:
        return f"row {self.row}: {self.cause}"


class Lifetimes:
    """Buffers that are each live during `[lower, upper)`. The columns are read-only arrays.

    Args:
        lower, upper, size: one integer for each buffer.
        alignment: what a planned offset must be a multiple of; one for all, or one for each.
        offset: pins a buffer to that offset; -1 leaves it free.
        ids: a distinct name for each buffer; by default its row number.
    """

    def __init__(
        self,
        lower: Any,
        upper: Any,
        size: Any,
        *,
        alignment: Any = 1,
        offset: Any = None,
        ids: Iterable[Any] | None = None,
    ) -> None:
        self.lower = _column(lower, "lower", None)
        count = len(self.lower)
        self.upper = _column(upper, "upper", count)
        self.size = _column(size, "size", count)
        self.alignment = _column(alignment, "alignment", count)
        self.offset = _column(-1 if offset is None else offset, "offset", count)
        self._gaps: list[str] | None = None
        if ids is not None:
            self.ids = _distinct([str(each) for each in ids], count)
        self._check_rows()
        self._check_pins()

    @classmethod
    def read_csv(
        cls, path: str | os.PathLike[str], *, max_bytes: int | str = csv_reader.MAX_BYTES
    ) -> Self:
        """Read a CSV file, plain or gzipped, of at most `max_bytes` when unpacked.

        Anything wrong or ambiguous in it is a `ValueError` with the file, line and cause.
        """
        table = csv_reader.read_table(path, parse_bytes(max_bytes, "max_bytes"))
        try:
            lifetimes = cls(**table.columns, ids=table.ids)
        except _RowError as error:
            raise csv_reader.located(path, table.lines[error.row], error.cause) from None
        if table.gaps is not None:
            lifetimes._gaps = table.gaps
            message = f"{path}: the gaps column is kept, but buffers count as live in their gaps"
            warnings.warn(message, stacklevel=2)
        if lifetimes._ends_in_total():
            message = (
                f"{path}, line {table.lines[-1]}: this looks like a total; it counts as a buffer"
            )
            warnings.warn(message, stacklevel=2)
        return lifetimes

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write a CSV file, gzipped if its name ends in .gz. It appears whole or not at all."""
        self._write(path, self.offset)

    def _write(self, path: str | os.PathLike[str], offset: Ints) -> None:
        columns: dict[str, Any] = {"lower": self.lower, "upper": self.upper, "size": self.size}
        if (self.alignment != 1).any():
            columns["alignment"] = self.alignment
        if self._gaps is not None:
            columns["gaps"] = self._gaps
        if (offset >= 0).any():
            columns["offset"] = ["" if each < 0 else each for each in offset.tolist()]
        csv_writer.write_table(path, self.ids, columns)

    @functools.cached_property
    def ids(self) -> list[str]:
        return [str(row) for row in range(len(self))]

    @functools.cached_property
    def lower_bound(self) -> int:
        """The most bytes that are live at once. No placement has a lower peak."""
        return int(live_bytes(self.lower, self.upper, self.size)[1].max(initial=0))

    def plot(self, ax: Any = None) -> Any:
        """Draw the live bytes over time on `ax`, or on a new figure. Returns the Matplotlib Axes.

        Needs the extra `plot`.
        """
        return displays.plot_lifetimes(f"Lifetimes of {counted(len(self), 'buffer')}", self, ax)

    def __len__(self) -> int:
        return len(self.lower)

    def __repr__(self) -> str:
        return f"<Lifetimes: {len(self):,} buffers, {format_bytes(self.lower_bound)} live at most>"

    @unhooked
    def _repr_html_(self) -> str:
        figures = {
            "all sizes together": format_bytes(int(self.size.sum())),
            "largest": format_bytes(int(self.size.max(initial=0))),
        }
        return displays.lifetimes_html("Lifetimes", self, figures)

    def _ends_in_total(self) -> bool:
        is_named_so = len(self) > 2 and self.ids[-1].lower().strip(":") in _TOTALS
        return is_named_so and self.size[-1] == self.size[:-1].sum()

    def _check_rows(self) -> None:
        lower, upper, size = self.lower, self.upper, self.size
        alignment, offset = self.alignment, self.offset
        total = np.cumsum(size + alignment.astype(np.float64)) + np.maximum.accumulate(offset)
        rules = (
            (size < 0, "size {size} is negative"),
            (upper < lower, "upper {upper} is below lower {lower}"),
            (alignment < 1, "alignment {alignment} is not positive"),
            (offset < -1, "offset {offset} is negative"),
            (total >= _TOTAL_LIMIT, "overflow: sizes and offsets add up to 2**61 bytes or more"),
            (
                np.maximum(offset, 0) % np.maximum(alignment, 1) != 0,
                "offset {offset} is not a multiple of alignment {alignment}",
            ),
        )
        for is_broken, cause in rules:
            if is_broken.any():
                row = int(is_broken.argmax())
                names = ("lower", "upper", "size", "alignment", "offset")
                raise _RowError(row, cause.format(**{n: getattr(self, n)[row] for n in names}))

    def _check_pins(self) -> None:
        clash = find_overlap(self.lower, self.upper, self.size, self.offset)
        if clash is not None:
            first, second = (self.ids[row] for row in clash)
            cause = f"pinned buffers {first!r} and {second!r} overlap while both are live"
            raise _RowError(clash[1], cause)


def _column(values: Any, name: str, count: int | None) -> Ints:
    """A read-only int64 copy. With a count, one value stands for all rows."""
    array = np.asarray(values)
    if array.ndim == 0 and count is not None:
        array = np.broadcast_to(array, count)
    if array.ndim != 1 or count not in (None, len(array)):
        wanted = "one dimension" if count is None else f"the length of lower, {count}"
        raise ValueError(f"{name} must have {wanted}; its shape is {array.shape}")
    if array.dtype.kind != "i" and len(array):
        for row, value in enumerate(array.tolist()):
            if type(value) is not int and not (type(value) is float and value.is_integer()):
                raise TypeError(f"row {row}: {name} must be an integer, got {value!r}")
            if abs(value) > (INT64_MAX if type(value) is int else 2**53):
                raise _RowError(row, f"overflow: {name} {value} is too large to hold exactly")
    return frozen(np.array(array, np.int64, order="C"))


def _distinct(ids: list[str], count: int) -> list[str]:
    if len(ids) != count:
        raise ValueError(f"ids must have the length of lower, {count}; it has {len(ids)}")
    if len(set(ids)) != count:
        seen = set()
        for row, name in enumerate(ids):
            if name in seen:
                raise _RowError(row, f"duplicate id {name!r}")
            seen.add(name)
    return ids
