"""What a client and the server say to each other. Nothing is ever pickled.

A message is a header and a body. A client sends one request, and waits for its reply.
Numbers are little-endian int64. A pin is a number that the client picks for one of its arrays.
"""

import json
import struct
from collections.abc import Sequence
from enum import IntEnum

from nballoc.errors import AllocationError, ReleasedHandleError, ServiceError, UnknownHandleError

VERSION = 1
LARGEST_BODY = 1 << 20
MOST_NUMBERS = LARGEST_BODY // 8
HEADER = struct.Struct("<4sHHI")  # magic, version, kind, length of the body

_MAGIC = b"NBAL"
_ERRORS = (AllocationError, UnknownHandleError, ReleasedHandleError, ValueError, ServiceError)


class Kind(IntEnum):
    OK = 0
    ERROR = 1  # JSON: an index into `_ERRORS`, and the arguments
    HELLO = 2  # -> origin, with the memory's descriptor
    CREATE = 3  # pin, nbytes, layout -> offset
    PUBLISH = 4  # pin -> serial
    GET = 5  # pin, serial -> offset, nbytes, layout
    ACQUIRE = 6  # serial -> serial
    ADOPT = 7  # serial -> serial
    DETACH = 8  # serial
    RELEASE = 9  # serials
    UNPIN = 10  # pins
    LEAVE = 11  # releases all of the client's references, and none of its pins
    STATS = 12  # -> the fields of `ServiceStats`


def message(kind: Kind, body: bytes = b"") -> bytes:
    return HEADER.pack(_MAGIC, VERSION, kind, len(body)) + body


def read_header(data: bytes | bytearray) -> tuple[int, int]:
    """The kind of a message and the length of its body."""
    magic, version, kind, length = HEADER.unpack_from(data)
    if magic != _MAGIC:
        raise ServiceError("this is not nballoc's protocol")
    if version != VERSION:
        raise ServiceError(
            f"protocol version {version} does not match version {VERSION}; "
            "use the same nballoc for the server and its clients"
        )
    if length > LARGEST_BODY:
        raise ServiceError(f"a message of {length} bytes is above the limit of {LARGEST_BODY}")
    return kind, length


def pack(numbers: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(numbers)}q", *numbers)


def unpack(body: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(body) // 8}q", body)


def encode_error(error: Exception) -> bytes:
    index = next(i for i, kind in enumerate(_ERRORS) if isinstance(error, kind))
    arguments = error.__reduce__()[1] if isinstance(error, AllocationError) else [str(error)]
    return json.dumps([index, arguments]).encode()


def decode_error(body: bytes) -> Exception:
    index, arguments = json.loads(body)
    return _ERRORS[index](*arguments)
