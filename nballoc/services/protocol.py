"""What a client and the server say to each other. Nothing is ever pickled.

A message is a header and a body. A client sends one request, and waits for its reply.
Numbers are little-endian int64. An export keeps a block from reuse while a client has an array
over it. The client picks its number.
"""

import json
import struct
from collections.abc import Iterator, Sequence
from enum import IntEnum

from nballoc.errors import AllocationError, ReleasedHandleError, ServiceError, UnknownHandleError

VERSION = 1
LARGEST_BODY = 1 << 20
HEADER = struct.Struct("<4sHHI")  # magic, version, kind, length of the body
PARSING_ERRORS = (ValueError, TypeError, LookupError, OverflowError, RecursionError, MemoryError)

_MAGIC = b"NBAL"
_MOST_NUMBERS = LARGEST_BODY // 8
_ERRORS = (AllocationError, UnknownHandleError, ReleasedHandleError, ValueError, ServiceError)


class Kind(IntEnum):
    OK = 0
    ERROR = 1  # JSON: an index into `_ERRORS`, and the arguments
    HELLO = 2  # -> origin, with the memory's descriptor
    CREATE = 3  # export, nbytes, layout -> offset
    PUBLISH = 4  # export -> serial
    GET = 5  # export, serial -> offset, nbytes, layout
    ACQUIRE = 6  # serial -> serial
    ADOPT = 7  # serial -> serial
    DETACH = 8  # serial
    RELEASE = 9  # serials
    UNEXPORT = 10  # exports
    LEAVE = 11  # releases all of the client's references, and none of its exports
    STATS = 12  # -> the fields of `ServiceStats`


_GIVE_ONE_NUMBER = (Kind.HELLO, Kind.CREATE, Kind.PUBLISH, Kind.ACQUIRE, Kind.ADOPT)
_NUMBERS_IN_REPLY = dict.fromkeys(_GIVE_ONE_NUMBER, 1) | {Kind.STATS: 4}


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


def is_reply_to(request: Kind, body: bytes) -> bool:
    if request == Kind.GET:
        return len(body) >= 16
    return len(body) == 8 * _NUMBERS_IN_REPLY.get(request, 0)


def malformed_reply() -> ServiceError:
    return ServiceError("the server's reply is malformed")


def pack(numbers: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(numbers)}q", *numbers)


def pack_in_parts(numbers: Sequence[int]) -> Iterator[bytes]:
    """As many bodies as the numbers need."""
    for start in range(0, len(numbers), _MOST_NUMBERS):
        yield pack(numbers[start : start + _MOST_NUMBERS])


def unpack(body: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(body) // 8}q", body)


def encode_error(error: Exception) -> bytes:
    index = next(i for i, kind in enumerate(_ERRORS) if isinstance(error, kind))
    arguments = error.__reduce__()[1] if isinstance(error, AllocationError) else [str(error)]
    return json.dumps([index, arguments]).encode()


def decode_error(body: bytes) -> Exception:
    try:
        index, arguments = json.loads(body)
        return _ERRORS[index](*(arguments if index == 0 else [str(*arguments)]))
    except PARSING_ERRORS:
        raise malformed_reply() from None
