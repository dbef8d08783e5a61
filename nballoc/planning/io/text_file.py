"""The text of a file, gzipped or not, in any of the encodings that spreadsheets save."""

import codecs
import gzip
import io
import os
import re
import zlib
from typing import IO

from nballoc.units import format_bytes

_READ_BYTES = 4 << 20
_LINE_END = re.compile(r"\r\n?|\n")
_ENCODINGS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def located(path: str, line: int, cause: str) -> ValueError:
    return ValueError(f"{path}, line {line}: {cause}")


def read_lines(path: str, max_bytes: int) -> list[str]:
    """Each line with its ending, which is any of CR, LF and both."""
    return io.StringIO(_decode(path, _read_bytes(path, max_bytes)), newline="").readlines()


def _read_bytes(path: str, max_bytes: int) -> bytes:
    with open(path, "rb") as file:
        data = None if os.fstat(file.fileno()).st_size > max_bytes else _read_most(file, max_bytes)
    if data is not None and data.startswith(b"\x1f\x8b"):
        try:
            data = _unpack(data, max_bytes)
        except (OSError, EOFError, zlib.error) as error:
            raise ValueError(f"{path}: the gzip file is damaged: {error}") from None
    if data is None:
        raise ValueError(
            f"{path}: the table is too large; the limit is {format_bytes(max_bytes)} "
            "unpacked, which `max_bytes` of `Lifetimes.read_csv` can raise"
        )
    return data


def _read_most(file: IO[bytes], max_bytes: int) -> bytes | None:
    """For pipes and devices too, which do not know their size."""
    data = bytearray()
    while more := file.read(_READ_BYTES):
        data += more
        if len(data) > max_bytes:
            return None
    return bytes(data)


def _unpack(data: bytes, max_bytes: int) -> bytes | None:
    """It measures before it keeps anything, so that a small bomb costs no memory."""
    with gzip.open(io.BytesIO(data)) as unpacked:
        while unpacked.read(_READ_BYTES):
            if unpacked.tell() > max_bytes:
                return None
        unpacked.rewind()
        return unpacked.read()


def _decode(path: str, data: bytes) -> str:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ValueError(f"{path}: this is a workbook or an archive; save it as CSV")
    encoding = next((name for mark, name in _ENCODINGS if data.startswith(mark)), None)
    if encoding is None and len(data) > 1 and (data[0] == 0) != (data[1] == 0):
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        return data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        if encoding is None:
            return data.decode("cp1252", "backslashreplace")  # what Windows saves by default
        line = len(_LINE_END.findall(error.object[: error.start].decode(encoding, "ignore"))) + 1
        raise located(path, line, f"the text is not valid {encoding}") from None
