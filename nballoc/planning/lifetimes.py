"""`Lifetimes`: a table of buffers, each with a size and a live range."""

import os
import warnings
from collections.abc import Iterable
from typing import Any, Self

from nballoc.compiler.runtime.numpy_handler import unhooked
from nballoc.display.style import counted
from nballoc.planning import displays
from nballoc.planning.arrays import Ints
from nballoc.planning.events import most_live
from nballoc.planning.io.csv_reader import MAX_BYTES, read_table
from nballoc.planning.io.csv_writer import write_table
from nballoc.planning.table import Table, checked_table
from nballoc.units import format_bytes, parse_bytes


class Lifetimes:
    """Buffers that are each live during `[lower, upper)`. The columns are read-only arrays.

    Args:
        lower, upper, size: one integer for each buffer.
        alignment: what a planned offset must be a multiple of; one for all, or one for each.
        offset: pins a buffer to that offset; -1 leaves it free.
        ids: a distinct name for each buffer; by default its row number.
    """

    _lower_bound: int | None = None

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
        columns = {"lower": lower, "upper": upper, "size": size, "alignment": alignment}
        columns["offset"] = -1 if offset is None else offset
        names = None if ids is None else [str(each) for each in ids]
        self._table = checked_table(columns, names, None, _row_error)

    @classmethod
    def read_csv(cls, path: str | os.PathLike[str], *, max_bytes: int | str = MAX_BYTES) -> Self:
        """Read a CSV file, plain or gzipped, of at most `max_bytes` when unpacked.

        Anything wrong or ambiguous in it is a `ValueError` with the file, line and cause.
        """
        return cls._read(os.fspath(path), parse_bytes(max_bytes, "max_bytes"))

    @classmethod
    def _read(cls, path: str, max_bytes: int = MAX_BYTES, *, keeps_pins: bool = True) -> Self:
        table, doubts = read_table(path, max_bytes, keeps_pins)
        for message in doubts:
            warnings.warn(message, stacklevel=3)
        return cls._of(table)

    @classmethod
    def _of(cls, table: Table) -> Self:
        lifetimes = cls.__new__(cls)
        lifetimes._table = table
        return lifetimes

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write a CSV file, gzipped if its name ends in .gz. It appears whole or not at all."""
        write_table(path, self._table, self.offset if (self.offset >= 0).any() else None)

    @property
    def lower(self) -> Ints:
        return self._table.lower

    @property
    def upper(self) -> Ints:
        return self._table.upper

    @property
    def size(self) -> Ints:
        return self._table.size

    @property
    def alignment(self) -> Ints:
        return self._table.alignment

    @property
    def offset(self) -> Ints:
        """Where each buffer is pinned, or -1."""
        return self._table.offset

    @property
    def ids(self) -> list[str]:
        if (ids := self._table.ids) is None:
            ids = [str(row) for row in range(len(self))]
            self._table = self._table._replace(ids=ids)
        return ids

    @property
    @unhooked
    def lower_bound(self) -> int:
        """The most bytes that are live at once. No placement has a lower peak."""
        if self._lower_bound is None:
            used = self._table.cut or self._table
            self._lower_bound = most_live(used.lower, used.upper, used.size)
        return self._lower_bound

    def plot(self, ax: Any = None) -> Any:
        """Draw the live bytes over time on `ax`, or on a new figure. Returns the Matplotlib Axes.

        Needs the extra `plot`.
        """
        return displays.plot_table(f"Lifetimes of {counted(len(self), 'buffer')}", self._table, ax)

    def __len__(self) -> int:
        return len(self.lower)

    def __repr__(self) -> str:
        bound = format_bytes(self.lower_bound)
        return f"<Lifetimes: {counted(len(self), 'buffer')}, {bound} live at most>"

    @unhooked
    def _repr_html_(self) -> str:
        figures = {
            "all sizes together": format_bytes(self.size.sum(dtype=float)),
            "largest": format_bytes(int(self.size.max(initial=0))),
        }
        return displays.table_html("Lifetimes", self._table, figures)


def _row_error(row: int, cause: str) -> ValueError:
    return ValueError(f"row {row}: {cause}")
