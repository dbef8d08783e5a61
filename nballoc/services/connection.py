"""One process's conversation with a server.

A thread of its own does all the talking, and everyone else only adds to its queue. So neither a
finalizer nor a signal can come between a request and its reply.
"""

import os
import queue
import select
import socket
import struct
import sys
import threading
import weakref
from typing import TypeAlias

from nballoc.devices.shared import SharedView
from nballoc.errors import ServiceError
from nballoc.services import protocol
from nballoc.services.addresses import is_same_user
from nballoc.services.global_data import warn_unreleased
from nballoc.services.protocol import HEADER, MOST_NUMBERS, Kind, pack, unpack

_SECONDS_TO_GREET = 10
_SECONDS_BETWEEN_LOOKS = 1  # at whether the server is still there
_CLOSED = "the connection is closed"
_UNDO = {Kind.PUBLISH: Kind.RELEASE, Kind.ACQUIRE: Kind.RELEASE, Kind.ADOPT: Kind.DETACH}

_connections: "weakref.WeakSet[Connection]" = weakref.WeakSet()
_fork_lock = threading.RLock()  # a fork must not see a socket that `_connections` lacks


class _Call:
    __slots__ = ("body", "done", "kind", "reply")

    def __init__(self, kind: Kind, body: bytes) -> None:
        self.kind, self.body = kind, body
        self.reply: tuple[int, bytes] | None = None
        self.done = threading.Lock()
        self.done.acquire()


# A call; a number to release or unpin; a call whose caller has left; or the end.
_Job: TypeAlias = _Call | tuple[Kind, int] | tuple[None, _Call] | None


class Connection:
    """The server drops this client's references and pins when the connection ends."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()  # its `put` is reentrant
        self._notes: dict[Kind, list[int]] = {}
        self._failure: str | None = None
        self._view: SharedView | None = None
        with _fork_lock:
            self._socket = socket.socket(socket.AF_UNIX)
            _connections.add(self)
        try:
            self.origin = self._greet()
            self._thread = threading.Thread(target=self._run, name="nballoc client", daemon=True)
            self._thread.start()
        except BaseException as error:
            self._end("the connection failed")
            if isinstance(error, OSError):
                raise ServiceError(f"cannot connect to a server at {address}: {error}") from None
            raise

    @property
    def view(self) -> SharedView:
        if (view := self._view) is None:
            raise ServiceError(self._failure)
        return view

    def call(self, kind: Kind, body: bytes = b"") -> bytes:
        """Send a request after all that is queued, and wait for the body of the reply."""
        if threading.get_ident() == self._thread.ident or sys.is_finalizing():
            return self._call_without_waiting(kind, body)
        call = _Call(kind, body)
        try:
            if self._failure is None:
                self._jobs.put(call)
            if self._failure is None:  # or else the thread may have left before the `put`
                call.done.acquire()
        except BaseException:
            self._jobs.put((None, call))
            raise
        if call.reply is None:
            raise ServiceError(self._failure)
        if call.reply[0] != Kind.OK:
            raise protocol.decode_error(call.reply[1])
        return call.reply[1]

    def _call_without_waiting(self, kind: Kind, body: bytes) -> bytes:
        """For a user's finalizer that runs where the thread cannot answer."""
        if self._failure or kind not in (Kind.RELEASE, Kind.DETACH, Kind.LEAVE):
            raise ServiceError(self._failure or "a finalizer can only release or detach data")
        self._jobs.put(_Call(kind, body))
        return b""

    def note(self, kind: Kind, number: int) -> None:
        """Queue a release or an unpin. Never waits."""
        if self._failure is None:
            self._jobs.put((kind, number))
        elif kind == Kind.RELEASE and self._failure != _CLOSED:
            raise ServiceError(self._failure)

    def stop(self) -> None:
        """End the connection after all that is queued. Never waits."""
        if self._failure is None:
            self._jobs.put(None)

    def _greet(self) -> int:
        # With `settimeout`, `connect` would fail at once where the backlog is full.
        self._limit_waits(_SECONDS_TO_GREET)
        self._socket.connect(self._address)
        if not is_same_user(self._socket):
            raise ServiceError("it belongs to another user")
        self._socket.sendall(protocol.message(Kind.HELLO), socket.MSG_NOSIGNAL)
        try:
            start, descriptors, _, _ = socket.recv_fds(self._socket, HEADER.size, 1)
        except BlockingIOError:
            raise ServiceError(f"no answer in {_SECONDS_TO_GREET} seconds") from None
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
            self._view = SharedView(descriptor)
        kind, body = self._receive(start)
        if kind != Kind.OK:
            raise protocol.decode_error(body)
        if self._view is None:
            raise ServiceError("this process has no file descriptor left for the memory")
        self._limit_waits(0)
        return unpack(body)[0]

    def _limit_waits(self, seconds: int) -> None:
        self._socket.setblocking(True)  # whatever `socket.setdefaulttimeout` says
        for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):
            self._socket.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", seconds, 0))

    def _run(self) -> None:
        job, failure = None, _CLOSED
        try:
            while (job := self._next_job()) is not None:
                self._do(job)
        except OSError as error:
            failure = f"the server at {self._address} is gone ({error})"
            if Kind.RELEASE in self._notes:
                warn_unreleased("collected data", ServiceError(failure))
        finally:
            self._end(failure)
            left = [job]
            while not self._jobs.empty():
                left.append(self._jobs.get())
            for job in left:
                if isinstance(job, _Call) and job.reply is None:
                    job.done.release()

    def _next_job(self) -> _Job:
        if self._jobs.empty():
            self._send_notes()
        while True:
            try:
                return self._jobs.get(timeout=_SECONDS_BETWEEN_LOOKS)
            except queue.Empty:
                poller = select.poll()
                poller.register(self._socket, select.POLLIN)
                if poller.poll(0):
                    raise ServiceError("it closed the connection") from None

    def _do(self, job: _Job) -> None:
        match job:
            case _Call():
                self._send_notes()
                job.reply = self._exchange(job.kind, job.body)
                job.done.release()
            case None, _Call(kind=kind, reply=(Kind.OK, body)) if kind in _UNDO:
                self._exchange(_UNDO[kind], body)
            case Kind() as kind, int(number):
                self._notes.setdefault(kind, []).append(number)

    def _send_notes(self) -> None:
        for kind, numbers in self._notes.items():
            for start in range(0, len(numbers), MOST_NUMBERS):
                outcome, body = self._exchange(kind, pack(numbers[start : start + MOST_NUMBERS]))
                if outcome != Kind.OK:
                    warn_unreleased("collected data", protocol.decode_error(body))
        self._notes.clear()

    def _exchange(self, kind: Kind, body: bytes) -> tuple[int, bytes]:
        self._socket.sendall(protocol.message(kind, body), socket.MSG_NOSIGNAL)
        return self._receive(self._socket.recv(4096))

    def _receive(self, start: bytes) -> tuple[int, bytes]:
        data = self._fill(start, HEADER.size)
        kind, length = protocol.read_header(data)
        return kind, self._fill(data, HEADER.size + length)[HEADER.size :]

    def _fill(self, data: bytes, length: int) -> bytes:
        while len(data) < length:
            if not (more := self._socket.recv(length - len(data))):
                raise ServiceError("it closed the connection")
            data += more
        return data

    def _end(self, failure: str) -> None:
        self._failure = self._failure or failure
        self._socket.close()
        self._view = None  # arrays keep it mapped for as long as they need it


def _leave_to_parent() -> None:
    _fork_lock.release()
    for connection in list(_connections):
        connection._end("this belongs to the parent process")


os.register_at_fork(
    before=_fork_lock.acquire, after_in_parent=_fork_lock.release, after_in_child=_leave_to_parent
)
