"""Just enough of PNG to put a small image in a page."""

import base64
import struct
import zlib

import numpy as np

from nballoc.display.style import Array

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_INDEXED_COLOR = 3


def data_url(pixels: Array, colors: Array) -> str:
    """`pixels` are bytes that index `colors`, a table of RGBA bytes."""
    height, width = pixels.shape
    lines = np.pad(pixels, ((0, 0), (1, 0)))  # a line starts with its filter; 0 is none
    chunks = {
        b"IHDR": struct.pack(">IIBBxxx", width, height, 8, _INDEXED_COLOR),
        b"PLTE": colors[:, :3].tobytes(),
        b"tRNS": colors[:, 3].tobytes(),
        b"IDAT": zlib.compress(lines.tobytes()),
        b"IEND": b"",
    }
    body = b"".join(
        struct.pack(">I", len(data)) + tag + data + struct.pack(">I", zlib.crc32(tag + data))
        for tag, data in chunks.items()
    )
    return "data:image/png;base64," + base64.b64encode(_SIGNATURE + body).decode()
