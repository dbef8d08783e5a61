"""Read a lifetimes CSV, however a person or a spreadsheet has saved it."""

import csv
import functools
import itertools
import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from nballoc.planning.io.cells import parse_gaps, parse_id, parse_integer
from nballoc.planning.io.text_file import located, read_lines
from nballoc.planning.table import Refusal, Table, checked_table
from nballoc.units import INT64_MAX

MAX_BYTES = 512 << 20

_T = TypeVar("_T")
_HEADER_LINES = 100
_DELIMITERS = ",;\t|"
_REQUIRED = ("id", "lower", "upper", "size")
_DEFAULTS = {"alignment": 1, "offset": -1, "hint": -1}
_MEANINGS = {
    **dict.fromkeys(("id", "buffer", "buffer_id"), "id"),
    **dict.fromkeys(("lower", "start", "begin"), "lower"),
    **dict.fromkeys(("upper", "end"), "upper"),
    **{name: name for name in ("size", "alignment", "offset", "gaps", "hint")},
}
_TOTALS = ("total", "totals", "sum", "grand total")


class _Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]

    @property
    def meanings(self) -> list[str | None]:
        return [_MEANINGS.get(name) for name in self.names]


def read_table(path: str, max_bytes: int, keeps_pins: bool) -> tuple[Table, list[str]]:
    """The table, and what its reader should be warned of."""
    header, cells, line_of = _read_cells(path, read_lines(path, max_bytes))

    def refusal(row: int, cause: str) -> ValueError:
        return located(path, line_of[row], cause)

    if not keeps_pins:
        cells.pop("offset", None)
    doubts = _drop_foreign_hints(cells, refusal)
    table = _parse_table(cells, "end" in header.names, refusal)
    if table.gaps is not None:
        doubts.append(
            f"{path}: the gaps column is kept, "
            "but plans and replays do not reuse the gaps of buffers that they place"
        )
    if _ends_in_total(table):
        doubts.append(str(refusal(-1, "this looks like a total; it counts as a buffer")))
    return table, doubts


def _column_names(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []
    names = (cell.strip().lstrip("#\ufeff ").strip("'").lower() for cell in cells)
    return [re.sub(r"[\s-]+", "_", name) for name in names]


def _find_header(path: str, lines: list[str]) -> _Header:
    """Titles and comments may stand above it."""
    best, best_score = _Header(1, ",", []), 0
    for number, line in enumerate(lines[:_HEADER_LINES], 1):
        for delimiter in _DELIMITERS:
            header = _Header(number, delimiter, _column_names(line, delimiter))
            score = len(set(header.meanings) & set(_REQUIRED))
            if score == len(_REQUIRED):
                _refuse_twins(path, header)
                return header
            if score > best_score:
                best, best_score = header, score
    if best_score == 0:
        raise located(path, 1, f"found no header with the columns {', '.join(_REQUIRED)}")
    missing = ", ".join(name for name in _REQUIRED if name not in best.meanings)
    raise located(path, best.line, f"missing column: {missing}")


def _refuse_twins(path: str, header: _Header) -> None:
    seen: dict[str | None, str] = {}
    for name, meaning in zip(header.names, header.meanings, strict=True):
        if meaning not in (None, "hint") and meaning in seen:
            cause = f"the columns {seen[meaning]!r} and {name!r} both give {meaning}; keep one"
            raise located(path, header.line, cause)
        seen[meaning] = name


def _read_cells(path: str, lines: list[str]) -> tuple[_Header, dict[str, list[str]], list[int]]:
    """The header, the cells of each known column, and the line on which each row starts."""
    header = _find_header(path, lines)
    rows_of = functools.partial(csv.reader, delimiter=header.delimiter, skipinitialspace=True)
    reader = rows_of(itertools.islice(lines, header.line, None))
    width, done = len(header.names), header.line
    flat: list[str] = []
    line_of: list[int] = []
    try:
        for row in reader:
            end = header.line + reader.line_num
            if end > done + 1:  # a stray quote must not swallow the rows below it
                next(rows_of(lines[done:end], strict=True))
            if "".join(row).strip(" \t\r\n\x1a\u00a0"):
                flat += row if len(row) == width else _fitted(path, done + 1, row, width)
                line_of.append(done + 1)
            done = end
    except csv.Error as error:
        raise located(path, done + 1, f"not valid CSV: {error}; check its quotes") from None
    places = enumerate(header.meanings)
    return header, {name: flat[place::width] for place, name in places if name}, line_of


def _fitted(path: str, line: int, row: list[str], width: int) -> list[str]:
    """Empty cells at the end of a row may be missing, or too many."""
    if len(row) == 1:
        raise located(path, line, f"{row[0][:40]!r} is one cell under a header of {width}")
    if "".join(row[width:]).strip():
        raise located(path, line, f"{len(row)} cells under a header of {width}")
    return (row + [""] * width)[:width]


def _parsed(cells: list[str], name: str, parse: Callable[[str], _T], refusal: Refusal) -> list[_T]:
    values: list[_T] = []
    try:
        for cell in cells:
            values.append(parse(cell))
    except ValueError as error:
        raise refusal(len(values), f"{name} {error}") from None
    return values


def _drop_foreign_hints(cells: dict[str, list[str]], refusal: Refusal) -> list[str]:
    """A column `hint` that does not hold MiniMalloc's numbers is no reason to refuse a file."""
    hints = cells.pop("hint", [])
    try:
        _parsed(hints, "hint", _integer_parser("hint"), refusal)
    except ValueError as error:
        return [f"{error}; the hint column is ignored"]
    if any(map(str.strip, hints)):
        cells["hint"] = hints
    return []


def _parse_table(cells: dict[str, list[str]], is_inclusive: bool, refusal: Refusal) -> Table:
    """Under a column `end`, the upper times are inclusive, also those of the gaps."""
    ids = _parsed(cells["id"], "id", parse_id, refusal)
    columns = {
        name: np.array(_parsed(cells[name], name, _integer_parser(name), refusal), np.int64)
        for name in cells
        if name not in ("id", "gaps")
    }
    parse = functools.partial(parse_gaps, is_inclusive=is_inclusive)
    gaps = _parsed(cells.get("gaps", []), "gaps", parse, refusal)
    if is_inclusive and ids:
        if columns["upper"].max() == INT64_MAX:
            raise refusal(int(columns["upper"].argmax()), "end + 1 overflows 64 bits")
        columns["upper"] += 1
    return checked_table(columns, ids, gaps if any(gaps) else None, refusal)


def _integer_parser(name: str) -> Callable[[str], int]:
    if name not in _DEFAULTS:
        return parse_integer
    return lambda cell: parse_integer(cell) if cell.strip() else _DEFAULTS[name]


def _ends_in_total(table: Table) -> bool:
    size = table.size
    is_named_so = len(size) > 2 and table.name_of(-1).lower().strip(":") in _TOTALS
    return is_named_so and int(size[-1]) == sum(size[:-1].tolist())
