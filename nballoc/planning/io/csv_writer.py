"""Write a lifetimes CSV. Every later version must read what this writes."""

import csv
import gzip
import io
import os
from collections.abc import Iterable
from typing import Any

from nballoc._files import replacing
from nballoc.planning.arrays import Ints
from nballoc.planning.io.cells import guard_id
from nballoc.planning.table import Table


def write_table(path: str | os.PathLike[str], table: Table, offsets: Ints | None) -> None:
    columns = _columns(table, offsets)
    # The csv module quotes a carriage return only if that is part of its line ending.
    quoting: Any = csv.QUOTE_NONNUMERIC if "\r" in "".join(table.ids or ()) else csv.QUOTE_MINIMAL
    with replacing(path) as file:
        is_packed = os.fspath(path).lower().endswith(".gz")
        binary: Any = gzip.GzipFile("", "wb", 6, file, mtime=0) if is_packed else file
        with io.TextIOWrapper(binary, "utf-8", newline="") as text:
            writer = csv.writer(text, lineterminator="\n", quoting=quoting)
            writer.writerow(columns)
            writer.writerows(zip(*columns.values(), strict=True))


def _columns(table: Table, offsets: Ints | None) -> dict[str, Iterable[Any]]:
    columns: dict[str, Iterable[Any]] = {
        "id": range(len(table.size)) if table.ids is None else map(guard_id, table.ids),
        "lower": table.lower.tolist(),
        "upper": table.upper.tolist(),
        "size": table.size.tolist(),
    }
    if (table.alignment != 1).any():
        columns["alignment"] = table.alignment.tolist()
    if table.gaps is not None:
        columns["gaps"] = table.gaps
    if offsets is not None:
        columns["offset"] = ["" if each < 0 else each for each in offsets.tolist()]
    return columns
