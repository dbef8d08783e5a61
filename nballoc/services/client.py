"""`connect`: the service of a server on this machine."""

import gc
import itertools
import os
import weakref
from contextlib import suppress
from typing import Any, Self

from nballoc.allocators.arrays import Array
from nballoc.errors import AllocationError, ServiceError
from nballoc.services.addresses import Address, as_address
from nballoc.services.base import Publish, Service
from nballoc.services.connection import Connection
from nballoc.services.global_data import raise_first
from nballoc.services.layouts import Layout
from nballoc.services.protocol import (
    PARSING_ERRORS,
    Kind,
    malformed_reply,
    pack,
    pack_in_parts,
    unpack,
)
from nballoc.services.records import Handle, ServiceStats, serial_of, serials_of, unknown
from nballoc.system.shared_memory import Window, require_shared_memory

_pin_numbers = itertools.count(1)
_unpickled: dict[tuple[str, int], "SharedService"] = {}


class _Lease:
    """Keeps a connection open. The service holds it, and so does every pin."""

    def __init__(self, address: str) -> None:
        self.connection = Connection(address)
        weakref.finalize(self, self.connection.stop).atexit = False


class _Pin:
    """Keeps one block from reuse. It exists before the request, so no interrupt can leak it."""

    __slots__ = ("__weakref__", "lease", "number", "view")

    def __init__(self, lease: _Lease) -> None:
        self.lease, self.view, self.number = lease, lease.connection.view, next(_pin_numbers)
        weakref.finalize(self, lease.connection.note, Kind.UNPIN, self.number).atexit = False


class SharedService(Service):
    """A client of a server. It can be pickled and forked: each process connects for itself."""

    def __init__(self, address: str, origin: int) -> None:
        self._address, self._origin = address, origin
        self._leases: dict[int, _Lease] = {}  # by process id
        self._is_closed = False

    def close(self) -> None:
        """Release this client's references, except detached ones. Its arrays stay valid."""
        self._is_closed = True
        if (lease := self._leases.pop(os.getpid(), None)) is not None:
            with suppress(ServiceError):
                lease.connection.call(Kind.LEAVE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _service_at, (self._address, self._origin)

    def __repr__(self) -> str:
        return f"<SharedService at {self._address}{', closed' if self._is_closed else ''}>"

    def _lease(self) -> _Lease:
        if self._is_closed:
            raise ServiceError("this service is closed, by `close()` or by the end of its `with`")
        if (lease := self._leases.get(os.getpid())) is None:
            lease = _Lease(self._address)
            if lease.connection.origin != self._origin:
                raise ServiceError(f"the server at {self._address} is gone, and another has begun")
            lease = self._leases.setdefault(os.getpid(), lease)
        return lease

    def _call(self, kind: Kind, *numbers: int) -> bytes:
        return self._lease().connection.call(kind, pack(numbers))

    def _serial(self, handle: Handle) -> int:
        return serial_of(handle, self._origin)

    def _allocate(self, layout: Layout) -> tuple[_Pin, int]:
        """The pin and the offset of a new block, which no one else can see yet."""
        pin, nbytes = _Pin(self._lease()), layout.nbytes
        request = pack([pin.number, nbytes]) + layout.encode()
        try:
            reply = pin.lease.connection.call(Kind.CREATE, request)
        except AllocationError:
            reply = None
        if reply is None:
            gc.collect()  # data in reference cycles may be all that stands in the way
            reply = pin.lease.connection.call(Kind.CREATE, request)
        (offset,) = unpack(reply)
        if not pin.view.covers(offset, nbytes):
            raise malformed_reply()
        return pin, offset

    def _publish(self, pin: _Pin) -> Handle:
        if self._lease() is not pin.lease:
            raise ServiceError("only the process that began a draft can publish it")
        return Handle(self._origin, unpack(self._call(Kind.PUBLISH, pin.number))[0])

    def _put(self, array: Array) -> Handle:
        layout = Layout.of(array)
        pin, offset = self._allocate(layout)
        layout.array_at(pin.view.writable + offset, pin, readonly=False)[...] = array
        return self._publish(pin)

    def _create(self, layout: Layout) -> tuple[Array, Publish]:
        if not layout.nbytes:
            return super()._create(layout)
        pin, offset = self._allocate(layout)
        window = Window(pin.view, offset, layout.nbytes, pin)

        def publish() -> Handle:
            window.cut_off()
            return self._publish(pin)

        return layout.array_at(window.address, window, readonly=False), publish

    def _get(self, handle: Handle) -> Array:
        pin = _Pin(self._lease())
        reply = self._call(Kind.GET, pin.number, self._serial(handle))
        offset, nbytes = unpack(reply[:16])
        with suppress(*PARSING_ERRORS):
            layout = Layout.decode(reply[16:])
            if layout.nbytes == nbytes and pin.view.covers(offset, nbytes):
                return layout.array_at(pin.view.readable + offset, pin, readonly=True)
        raise malformed_reply()

    def _acquire(self, handle: Handle) -> None:
        self._call(Kind.ACQUIRE, self._serial(handle))

    def _detach(self, handle: Handle) -> None:
        self._call(Kind.DETACH, self._serial(handle))

    def _adopt(self, handle: Handle) -> None:
        self._call(Kind.ADOPT, self._serial(handle))

    def _unregister(self, handles: list[Handle]) -> None:
        if self._is_closed:
            return
        serials, foreign = serials_of(handles, self._origin)
        errors: list[Exception] = []
        for body in pack_in_parts(serials):
            try:
                self._lease().connection.call(Kind.RELEASE, body)
            except KeyError as error:
                errors.append(error)
        raise_first(errors)
        if foreign is not None:
            raise unknown(foreign)

    def _release_collected(self, handle: Handle) -> None:
        if (lease := self._leases.get(os.getpid())) is not None:
            lease.connection.note(Kind.RELEASE, handle._serial)

    def _stats(self) -> ServiceStats:
        return ServiceStats(*unpack(self._call(Kind.STATS)))


def connect(address: Address) -> SharedService:
    """The service of the server at `address`. Raises `ServiceError` if there is none."""
    require_shared_memory()
    address = as_address(address)
    lease = _Lease(address)
    service = SharedService(address, lease.connection.origin)
    service._leases[os.getpid()] = lease
    return service


def _service_at(address: str, origin: int) -> SharedService:
    """The tasks of one worker share a connection, which their first call opens."""
    service = _unpickled.get((address, origin))
    if service is None or service._is_closed:
        service = _unpickled[address, origin] = SharedService(address, origin)
    return service
