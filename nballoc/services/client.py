"""`connect`: the service of a server on this machine."""

import gc
import itertools
import os
import weakref
from contextlib import AbstractContextManager, suppress
from typing import Any

from nballoc.allocators.arrays import Array
from nballoc.errors import AllocationError, ServiceError
from nballoc.services import protocol
from nballoc.services.addresses import Address, as_address
from nballoc.services.base import Publish, Service, raise_first
from nballoc.services.connection import Connection
from nballoc.services.layouts import Layout
from nballoc.services.protocol import Kind, pack, unpack
from nballoc.services.records import Change, Handle, ServiceStats, serial_of, serials_of, unknown
from nballoc.system.shared_memory import Window, require_shared_memory

_export_numbers = itertools.count(1)
_unpickled: dict[tuple[str, int], "SharedService"] = {}


class _Session:
    """Keeps a connection open. The service holds it, and so does every export."""

    def __init__(self, address: str) -> None:
        self.connection = Connection(address)
        weakref.finalize(self, self.connection.stop).atexit = False


class _Export:
    """Keeps one block from reuse. It exists before the request, so no interrupt can leak it."""

    __slots__ = ("__weakref__", "number", "session", "view")

    def __init__(self, session: _Session) -> None:
        self.session, self.view = session, session.connection.view
        self.number = next(_export_numbers)
        weakref.finalize(self, session.connection.post, Kind.UNEXPORT, self.number).atexit = False


class SharedService(Service, AbstractContextManager["SharedService"]):
    """A client of a server. It can be pickled and forked: each process connects for itself."""

    def __init__(self, address: str, origin: int) -> None:
        self._address, self._origin = address, origin
        self._sessions: dict[int, _Session] = {}  # by process id
        self._is_closed = False

    def close(self) -> None:
        """Release this client's references, except detached ones. Its arrays stay valid."""
        self._is_closed = True
        if (session := self._sessions.pop(os.getpid(), None)) is not None:
            with suppress(ServiceError):
                session.connection.call(Kind.LEAVE)

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _service_at, (self._address, self._origin)

    def __repr__(self) -> str:
        return f"<SharedService at {self._address}{', closed' if self._is_closed else ''}>"

    def _session(self) -> _Session:
        if self._is_closed:
            raise ServiceError("this service is closed, by `close()` or by the end of its `with`")
        if (session := self._sessions.get(os.getpid())) is None:
            session = _Session(self._address)
            if session.connection.origin != self._origin:
                raise ServiceError(f"the server at {self._address} is gone, and another has begun")
            session = self._sessions.setdefault(os.getpid(), session)
        return session

    def _call(self, kind: Kind, *numbers: int) -> bytes:
        return self._session().connection.call(kind, pack(numbers))

    def _serial(self, handle: Handle) -> int:
        return serial_of(handle, self._origin)

    def _allocate(self, layout: Layout) -> tuple[_Export, int]:
        """The export and the offset of a new block, which no one else can see yet."""
        export, nbytes = _Export(self._session()), layout.nbytes
        request = pack([export.number, nbytes]) + layout.encode()
        try:
            reply = export.session.connection.call(Kind.CREATE, request)
        except AllocationError:
            reply = None
        if reply is None:
            gc.collect()  # data in reference cycles may be all that stands in the way
            reply = export.session.connection.call(Kind.CREATE, request)
        (offset,) = unpack(reply)
        if not export.view.covers(offset, nbytes):
            raise protocol.malformed_reply()
        return export, offset

    def _publish(self, export: _Export) -> Handle:
        if self._session() is not export.session:
            raise ServiceError("only the process that began a draft can publish it")
        return Handle(self._origin, unpack(self._call(Kind.PUBLISH, export.number))[0])

    def _put(self, array: Array) -> Handle:
        layout = Layout.of(array)
        export, offset = self._allocate(layout)
        layout.array_at(export.view.writable + offset, export, readonly=False)[...] = array
        return self._publish(export)

    def _create(self, layout: Layout) -> tuple[Array, Publish]:
        if not layout.nbytes:
            return super()._create(layout)
        export, offset = self._allocate(layout)
        window = Window(export.view, offset, layout.nbytes, export)

        def publish() -> Handle:
            window.cut_off()
            return self._publish(export)

        return layout.array_at(window.address, window, readonly=False), publish

    def _get(self, handle: Handle) -> Array:
        export = _Export(self._session())
        reply = self._call(Kind.GET, export.number, self._serial(handle))
        offset, nbytes = unpack(reply[:16])
        with suppress(*protocol.PARSING_ERRORS):
            layout = Layout.decode(reply[16:])
            if layout.nbytes == nbytes and export.view.covers(offset, nbytes):
                return layout.array_at(export.view.readable + offset, export, readonly=True)
        raise protocol.malformed_reply()

    def _change_reference(self, change: Change, handle: Handle) -> None:
        self._call(Kind[change.upper()], self._serial(handle))

    def _unregister(self, handles: list[Handle]) -> None:
        if self._is_closed:
            return
        serials, foreign = serials_of(handles, self._origin)
        errors: list[Exception] = []
        for body in protocol.pack_in_parts(serials):
            try:
                self._session().connection.call(Kind.RELEASE, body)
            except KeyError as error:
                errors.append(error)
        raise_first(errors)
        if foreign is not None:
            raise unknown(foreign)

    def _release_collected(self, handle: Handle) -> None:
        if (session := self._sessions.get(os.getpid())) is not None:
            session.connection.post(Kind.RELEASE, handle._serial)

    def stats(self) -> ServiceStats:
        return ServiceStats(*unpack(self._call(Kind.STATS)))


def connect(address: Address) -> SharedService:
    """The service of the server at `address`. Raises `ServiceError` if there is none."""
    require_shared_memory()
    address = as_address(address)
    session = _Session(address)
    service = SharedService(address, session.connection.origin)
    service._sessions[os.getpid()] = session
    return service


def _service_at(address: str, origin: int) -> SharedService:
    """The tasks of one worker share a connection, which their first call opens."""
    service = _unpickled.get((address, origin))
    if service is None or service._is_closed:
        service = _unpickled[address, origin] = SharedService(address, origin)
    return service
