"""Read the columns of a lifetimes CSV, however a person or a spreadsheet has saved it."""

import codecs
import csv
import gzip
import io
import itertools
import os
import re
import zlib
from typing import IO, Any, NamedTuple

import numpy as np

from nballoc._units import INT64_MAX, format_bytes
from nballoc.planning.arrays import Ints
from nballoc.planning.cells import parse_integer, unguard_id

MAX_BYTES = 512 << 20

_Path = str | os.PathLike[str]
_CHUNK = 4 << 20
_HEADER_LINES = 100
_DELIMITERS = ",;\t|"
_REQUIRED = ("id", "lower", "upper", "size")
_DEFAULTS = {"alignment": "1", "offset": "-1"}
_MEANINGS = {
    **dict.fromkeys(("id", "buffer", "buffer_id"), "id"),
    **dict.fromkeys(("lower", "start", "begin"), "lower"),
    **dict.fromkeys(("upper", "end"), "upper"),
    **{name: name for name in ("size", "alignment", "offset", "gaps")},
}
_PLAIN_NUMBER = re.compile(r"-?[0-9]{1,18}")
_ENCODINGS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


class Table(NamedTuple):
    ids: list[str]
    columns: dict[str, Ints]
    gaps: list[str] | None
    lines: list[int]  # where each row stands in the file


class _Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]

    @property
    def meanings(self) -> list[str | None]:
        return [_MEANINGS.get(name) for name in self.names]


def located(path: _Path, line: int, cause: str) -> ValueError:
    return ValueError(f"{os.fspath(path)}, line {line}: {cause}")


def read_table(path: _Path, max_bytes: int) -> Table:
    stream = io.StringIO(_decode(path, _read_bytes(path, max_bytes)), newline="")
    header = _find_header(path, stream)
    cells, lines = _read_cells(path, stream, header)
    ids = [unguard_id(cell) for cell in cells["id"]]
    for row in (row for row, name in enumerate(ids) if not name):
        if not cells["id"][row].strip():
            raise located(path, lines[row], "id is empty")
    gaps = [cell.strip() for cell in cells.get("gaps", ())]
    numbers = (name for name in cells if name not in ("id", "gaps"))
    columns = {name: _integers(path, name, cells[name], lines) for name in numbers}
    if "end" in header.names and lines:  # it is inclusive
        if columns["upper"].max() == INT64_MAX:
            raise located(path, lines[columns["upper"].argmax()], "end + 1 overflows 64 bits")
        columns["upper"] += 1
    return Table(ids, columns, gaps if any(gaps) else None, lines)


def _read_bytes(path: _Path, max_bytes: int) -> bytes:
    too_large = ValueError(
        f"{os.fspath(path)}: the table is too large; the limit is {format_bytes(max_bytes)} "
        "unpacked, which `max_bytes` of `Lifetimes.read_csv` can raise"
    )
    with open(os.fspath(path), "rb") as file:
        data = None if os.fstat(file.fileno()).st_size > max_bytes else _read_most(file, max_bytes)
    if data is not None and data.startswith(b"\x1f\x8b"):
        try:
            # Measure before keeping anything, so that a small bomb costs no memory.
            with gzip.open(io.BytesIO(data)) as unpacked:
                fits = unpacked.seek(max_bytes + 1) <= max_bytes
            data = gzip.decompress(data) if fits else None
        except (OSError, EOFError, zlib.error) as error:
            raise ValueError(f"{os.fspath(path)}: the gzip file is damaged: {error}") from None
    if data is None:
        raise too_large
    return data


def _read_most(file: IO[bytes], max_bytes: int) -> bytes | None:
    """For pipes and devices too, which do not know their size."""
    data = bytearray()
    while chunk := file.read(_CHUNK):
        data += chunk
        if len(data) > max_bytes:
            return None
    return bytes(data)


def _decode(path: _Path, data: bytes) -> str:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ValueError(f"{os.fspath(path)}: this is a workbook or an archive; save it as CSV")
    encoding = next((name for mark, name in _ENCODINGS if data.startswith(mark)), None)
    if encoding is None and len(data) > 1 and (data[0] == 0) != (data[1] == 0):
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        return data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        if encoding is None:
            return data.decode("cp1252", "backslashreplace")  # what Windows saves by default
        line = data[: error.start].decode(encoding, "ignore").count("\n") + 1
        raise located(path, line, f"the text is not valid {encoding}") from None


def _column_names(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []
    names = (cell.strip().lstrip("#\ufeff ").strip("'").lower() for cell in cells)
    return [re.sub(r"[\s-]+", "_", name) for name in names]


def _find_header(path: _Path, stream: io.StringIO) -> _Header:
    """Read up to and including the header. Titles and comments may stand above it."""
    best, best_score = _Header(1, ",", []), 0
    for number, line in enumerate(itertools.islice(stream, _HEADER_LINES), 1):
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


def _refuse_twins(path: _Path, header: _Header) -> None:
    seen: dict[str | None, str] = {}
    for name, meaning in zip(header.names, header.meanings, strict=True):
        if meaning is not None and meaning in seen:
            cause = f"the columns {seen[meaning]!r} and {name!r} both give {meaning}; keep one"
            raise located(path, header.line, cause)
        seen[meaning] = name


def _read_cells(
    path: _Path, stream: io.StringIO, header: _Header
) -> tuple[dict[str, list[str]], list[int]]:
    reader = csv.reader(stream, delimiter=header.delimiter, skipinitialspace=True)
    width = len(header.names)
    flat: list[str] = []
    lines: list[int] = []
    line = header.line + 1
    try:
        for row in reader:
            if "".join(row).strip(" \t\r\n\x1a\u00a0"):
                if len(row) > width and "".join(row[width:]).strip():
                    raise located(path, line, f"{len(row)} cells under a header of {width}")
                flat += row if len(row) == width else (row + [""] * width)[:width]
                lines.append(line)
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise located(path, line, f"not valid CSV: {error}") from None
    places = enumerate(header.meanings)
    return {name: flat[place::width] for place, name in places if name is not None}, lines


def _integers(path: _Path, name: str, cells: list[str], lines: list[int]) -> Ints:
    values: list[Any] = []
    is_plain, default = _PLAIN_NUMBER.fullmatch, _DEFAULTS.get(name, "")
    try:
        for cell in cells:
            values.append(int(cell) if is_plain(cell) else parse_integer(cell.strip() or default))
    except ValueError as error:
        raise located(path, lines[len(values)], f"{name} {error}") from None
    return np.array(values, np.int64)
