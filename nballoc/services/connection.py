"""One process's conversation with a server.

A background thread does all the talking, and everyone else only adds to its queue. So neither a
finalizer nor a signal can come between a request and its reply.
"""

import threading
import weakref
from typing import TypeAlias

from nballoc.errors import ServiceError
from nballoc.services.background import BackgroundThread
from nballoc.services.base import warn_unreleased
from nballoc.services.channel import Channel
from nballoc.services.protocol import Kind, pack_in_parts
from nballoc.system import forks
from nballoc.system.shared_memory import SharedView

_SECONDS_BETWEEN_CHECKS = 0.5
_CLOSED = "the connection is closed"
_UNDO = {Kind.PUBLISH: Kind.RELEASE, Kind.ACQUIRE: Kind.RELEASE, Kind.ADOPT: Kind.DETACH}

_connections: "weakref.WeakSet[Connection]" = weakref.WeakSet()


class _Call:
    __slots__ = ("body", "done", "kind", "reply")

    def __init__(self, kind: Kind, body: bytes) -> None:
        self.kind, self.body = kind, body
        self.reply: bytes | Exception | None = None
        self.done = threading.Lock()
        self.done.acquire()


# A call; a number to release or unexport; a call whose caller has left; or the reason to end.
_Job: TypeAlias = _Call | tuple[Kind, int] | tuple[None, _Call] | str


class Connection:
    """The server drops this client's references and exports when the connection ends."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._thread: BackgroundThread[_Job] = BackgroundThread(self._work)
        self._posted: dict[Kind, list[int]] = {}
        self._failure: str | None = None
        self._view: SharedView | None = None
        forks.exclusion.run(self._make_channel)
        try:
            self.origin, self._view = self._channel.open(address)
        except BaseException as error:
            self._end("the connection failed")
            if isinstance(error, OSError):
                reason = error.strerror or str(error)
                raise ServiceError(f"cannot connect to a server at {address}: {reason}") from None
            raise

    @property
    def view(self) -> SharedView:
        if (view := self._view) is None:
            raise ServiceError(self._failure)
        return view

    def call(self, kind: Kind, body: bytes = b"") -> bytes:
        """Send a request after all that is queued, and wait for the body of the reply."""
        if self._failure is not None:
            raise ServiceError(self._failure)
        call = _Call(kind, body)
        if not self._thread.can_be_awaited:
            return self._call_without_waiting(call)
        try:
            self._thread.submit(call)
            while not call.done.acquire(timeout=_SECONDS_BETWEEN_CHECKS):
                if not self._thread.ensure_running():
                    raise ServiceError("cannot start the thread that talks to the server")
        except BaseException:
            self._thread.submit((None, call))
            raise
        if isinstance(call.reply, bytes):
            return call.reply
        try:
            raise call.reply or ServiceError(self._failure)
        finally:
            call.reply = None  # or the traceback would keep the caller's arrays in a cycle

    def post(self, kind: Kind, number: int) -> None:
        """Queue a release or the end of an export. Never waits."""
        if self._failure is None:
            self._thread.submit((kind, number))
        elif kind == Kind.RELEASE and self._failure != _CLOSED:
            raise ServiceError(self._failure)

    def stop(self) -> None:
        """End the connection after all that is queued. Never waits."""
        if self._failure is None:
            self._thread.submit(_CLOSED)

    def _make_channel(self) -> None:
        """A fork must not see a socket that `_connections` lacks."""
        self._channel = Channel()
        _connections.add(self)

    def _call_without_waiting(self, call: _Call) -> bytes:
        """For a user's finalizer that runs where the background thread cannot answer."""
        if call.kind not in (Kind.RELEASE, Kind.DETACH, Kind.LEAVE):
            raise ServiceError("a finalizer can only release or detach data")
        self._thread.submit(call)
        return b""

    def _work(self, jobs: list[_Job]) -> bool:
        try:
            for job in jobs:
                if self._failure is None:
                    self._do(job)
            if self._failure is None:
                self._send_posted()
                if not jobs:
                    self._channel.check()
        except OSError as error:
            self._end(
                f"the server at {self._address} is gone ({error.strerror or error}); one from "
                "`serve` ends with its `with` block, or with the process that started it"
            )
            if Kind.RELEASE in self._posted:
                warn_unreleased("collected data", ServiceError(self._failure))
        except BaseException as error:
            self._end(f"the connection failed: {error!r}")
            raise
        finally:
            if self._failure is not None:
                for job in jobs:
                    if isinstance(job, _Call) and job.done.locked():
                        job.done.release()
        return self._failure is None

    def _do(self, job: _Job) -> None:
        match job:
            case _Call():
                self._send_posted()
                job.reply = self._channel.exchange(job.kind, job.body)
                job.done.release()
            case Kind() as kind, int(number):
                self._posted.setdefault(kind, []).append(number)
            case None, _Call(kind=kind, reply=bytes(serial)) if kind in _UNDO:
                self._channel.exchange(_UNDO[kind], serial)
            case str(reason):
                self._end(reason)

    def _send_posted(self) -> None:
        for kind, numbers in self._posted.items():
            for body in pack_in_parts(numbers):
                if isinstance(reply := self._channel.exchange(kind, body), Exception):
                    warn_unreleased("collected data", reply)
        self._posted.clear()

    def _end(self, failure: str) -> None:
        self._failure = self._failure or failure
        self._channel.close()
        self._view = None  # arrays keep it mapped for as long as they need it


@forks.in_child
def _leave_to_parent() -> None:
    for connection in list(_connections):
        connection._end("this belongs to the parent process")
