"""Write a lifetimes CSV."""

import csv
import gzip
import io
import os
from typing import Any

import numpy as np

from nballoc._files import replacing
from nballoc.planning.cells import guard_id


def write_table(path: str | os.PathLike[str], ids: list[str], columns: dict[str, Any]) -> None:
    values = [each.tolist() if isinstance(each, np.ndarray) else each for each in columns.values()]
    # The csv module quotes a carriage return only if that is part of its line ending.
    quoting: Any = csv.QUOTE_NONNUMERIC if "\r" in "".join(ids) else csv.QUOTE_MINIMAL
    with replacing(path) as file:
        is_packed = os.fspath(path).lower().endswith(".gz")
        binary: Any = gzip.GzipFile("", "wb", 6, file, mtime=0) if is_packed else file
        with io.TextIOWrapper(binary, "utf-8", newline="") as text:
            writer = csv.writer(text, lineterminator="\n", quoting=quoting)
            writer.writerow(["id", *columns])
            writer.writerows(zip(map(guard_id, ids), *values, strict=True))
