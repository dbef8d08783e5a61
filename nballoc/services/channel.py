"""The client's end of the socket: a request goes out, and a well-formed reply comes back."""

import os
import select
import socket
import struct

from nballoc.errors import ServiceError
from nballoc.services import protocol
from nballoc.services.addresses import is_same_user
from nballoc.services.protocol import HEADER, Kind, unpack
from nballoc.system.shared_memory import SharedView

_SECONDS_TO_GREET = 10
_HUNG_UP = "it closed the connection"


class Channel:
    """For one thread at a time. After an `OSError`, it is good only for closing."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX)

    def open(self, address: str) -> tuple[int, SharedView]:
        """Greet a server. Returns the origin of its handles, and its memory."""
        # With `settimeout`, `connect` would fail at once where the backlog is full.
        self._limit_waits(_SECONDS_TO_GREET)
        try:
            self._socket.connect(address)
            if not is_same_user(self._socket):
                raise ServiceError("it belongs to another user")
            self._socket.sendall(protocol.message(Kind.HELLO), socket.MSG_NOSIGNAL)
            start, views = self._receive_with_memory()
            reply = self._receive(Kind.HELLO, start)
        except BlockingIOError:
            raise ServiceError(f"no answer in {_SECONDS_TO_GREET} seconds") from None
        if isinstance(reply, Exception):
            raise ServiceError(str(reply))
        if not views:
            raise ServiceError("this process has no file descriptor left for the memory")
        self._limit_waits(0)
        return unpack(reply)[0], views[0]

    def exchange(self, kind: Kind, body: bytes) -> bytes | Exception:
        """The body of the reply, or the error with which the server answers."""
        self._socket.sendall(protocol.message(kind, body), socket.MSG_NOSIGNAL)
        return self._receive(kind, self._socket.recv(4096))

    def check(self) -> None:
        """Raise if the server has hung up, since it never speaks unasked."""
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        if poller.poll(0):
            raise ServiceError(_HUNG_UP)

    def close(self) -> None:
        self._socket.close()

    def _limit_waits(self, seconds: int) -> None:
        self._socket.setblocking(True)  # whatever `socket.setdefaulttimeout` says
        for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):
            self._socket.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", seconds, 0))

    def _receive_with_memory(self) -> tuple[bytes, list[SharedView]]:
        start, descriptors, _, _ = socket.recv_fds(self._socket, HEADER.size, 1)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        return start, list(map(SharedView, descriptors))

    def _receive(self, request: Kind, start: bytes) -> bytes | Exception:
        data = self._fill(start, HEADER.size)
        kind, length = protocol.read_header(data)
        body = self._fill(data, HEADER.size + length)[HEADER.size :]
        if len(body) == length and kind == Kind.ERROR:
            return protocol.decode_error(body)
        if len(body) == length and kind == Kind.OK and protocol.is_reply_to(request, body):
            return body
        raise protocol.malformed_reply()

    def _fill(self, data: bytes, length: int) -> bytes:
        while len(data) < length:
            if not (more := self._socket.recv(length - len(data))):
                raise ServiceError(_HUNG_UP)
            data += more
        return data
