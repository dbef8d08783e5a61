"""Write a lifetimes CSV. Every later version must read what this writes.

MiniMalloc splits a line at each comma and knows no quotes, so only ids that need them get them.
"""

import gzip
import io
import os
from collections.abc import Iterable
from typing import Any

from nballoc._files import replacing
from nballoc.planning.arrays import Ints
from nballoc.planning.io.cells import id_cell
from nballoc.planning.table import Table


def write_table(path: str | os.PathLike[str], table: Table, offsets: Ints | None) -> None:
    columns = _columns(table, offsets)
    line = ",".join(["%s"] * len(columns)) + "\n"
    with replacing(path) as file:
        is_packed = os.fspath(path).lower().endswith(".gz")
        binary: Any = gzip.GzipFile("", "wb", 6, file, mtime=0) if is_packed else file
        with io.TextIOWrapper(binary, "utf-8", newline="") as text:
            text.write(line % tuple(columns))
            text.writelines(line % row for row in zip(*columns.values(), strict=True))


def _columns(table: Table, offsets: Ints | None) -> dict[str, Iterable[Any]]:
    """A `memoryview` gives one number at a time, where a list would hold them all."""
    columns: dict[str, Iterable[Any]] = {
        "id": range(len(table.size)) if table.ids is None else map(id_cell, table.ids),
        "lower": table.lower.data,
        "upper": table.upper.data,
        "size": table.size.data,
    }
    if (table.alignment != 1).any():
        columns["alignment"] = table.alignment.data
    if table.hint is not None:
        columns["hint"] = table.hint.data
    if table.gaps is not None:
        columns["gaps"] = table.gaps
    if offsets is not None:  # MiniMalloc refuses an empty cell, but would take -1 for a pin
        columns["offset"] = ("" if each < 0 else each for each in offsets.data)
    return columns
