"""The server's loop: one thread, which never waits for any one client."""

import os
import selectors
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field

from nballoc.errors import AllocationError, ServiceError
from nballoc.services.addresses import is_same_user, listening
from nballoc.services.protocol import HEADER, Kind, encode_error, message, read_header
from nballoc.services.shared_store import SharedStore

_TICK = 0.25  # seconds between looks at the parent and at stalled clients
_SECONDS_PER_MESSAGE = 5.0  # after which a client counts as stalled
_READ_BYTES = 1 << 17


@dataclass(eq=False)
class _Client:
    socket: socket.socket
    deadline: float | None  # set while a message is overdue or half sent
    is_greeted: bool = False
    inbox: bytearray = field(default_factory=bytearray)
    outbox: bytes = b""


def run_server(
    limit: int | str | None,
    address: str,
    on_ready: Callable[[int], None],
    parent: int | None = None,
) -> None:
    """Serve until SIGTERM or the end of the process `parent`. `on_ready` is given the limit."""
    with (
        closing(SharedStore(limit)) as store,
        listening(address) as listener,
        closing(_Loop(store, listener)) as loop,
    ):
        previous = signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        try:
            on_ready(store.limit)
            loop.run(parent)
        finally:
            signal.signal(signal.SIGTERM, previous)


class _Loop:
    def __init__(self, store: SharedStore, listener: socket.socket) -> None:
        self._store, self._listener = store, listener
        self._selector = selectors.DefaultSelector()
        self._clients: dict[_Client, None] = {}

    def run(self, parent: int | None) -> None:
        while parent is None or os.getppid() == parent:
            if self._listener not in self._selector.get_map():
                self._selector.register(self._listener, selectors.EVENT_READ)
            next_tick = time.monotonic() + _TICK
            while (remaining := next_tick - time.monotonic()) > 0:
                for key, _ in self._selector.select(remaining):
                    if key.data is None:
                        self._accept()
                    elif key.data in self._clients:
                        self._serve(key.data)
            self._drop_stalled()

    def close(self) -> None:
        for client in self._clients:
            client.socket.close()
        self._selector.close()

    def _accept(self) -> None:
        try:
            peer, _ = self._listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError:  # out of descriptors: take one from a silent client, or wait for a tick
            silent = next((each for each in self._clients if not each.is_greeted), None)
            if silent is None:
                self._selector.unregister(self._listener)
            else:
                self._drop(silent)
            return
        peer.setblocking(False)
        client = _Client(peer, time.monotonic() + _SECONDS_PER_MESSAGE)
        self._clients[client] = None
        self._selector.register(peer, selectors.EVENT_READ, client)
        if not is_same_user(peer):
            self._refuse(client, ServiceError("only the user who started the server may connect"))

    def _serve(self, client: _Client) -> None:
        try:
            if client.outbox:
                self._send(client, client.outbox)
            else:
                self._receive(client)
        except BlockingIOError:
            pass
        except ServiceError as error:
            self._refuse(client, error)
        except OSError:
            self._drop(client)

    def _receive(self, client: _Client) -> None:
        if not (data := client.socket.recv(_READ_BYTES)):
            raise ConnectionResetError
        client.inbox += data
        if len(client.inbox) >= HEADER.size:
            kind, length = read_header(client.inbox)
            if len(client.inbox) > HEADER.size + length:
                raise ServiceError("a request came before the last one was answered")
            if len(client.inbox) == HEADER.size + length:
                body = bytes(client.inbox[HEADER.size :])
                client.inbox, client.deadline = bytearray(), None
                self._answer(client, kind, body)
                return
        client.deadline = client.deadline or time.monotonic() + _SECONDS_PER_MESSAGE

    def _answer(self, client: _Client, kind: int, body: bytes) -> None:
        if not client.is_greeted:
            if kind != Kind.HELLO:
                raise ServiceError("the first request must be a greeting")
            reply, descriptor = self._store.connect(client)
            client.is_greeted = True
            socket.send_fds(client.socket, [message(Kind.OK, reply)], [descriptor])
            return
        try:
            reply = message(Kind.OK, self._store.answer(client, kind, body))
        except (KeyError, ValueError, AllocationError) as error:
            reply = message(Kind.ERROR, encode_error(error))
        self._send(client, reply)

    def _send(self, client: _Client, data: bytes) -> None:
        """Nothing more is read from a client until it has taken its reply."""
        was_waiting, sent = bool(client.outbox), 0
        with suppress(BlockingIOError):
            sent = client.socket.send(data, socket.MSG_NOSIGNAL)
        client.outbox = data[sent:]
        if bool(client.outbox) != was_waiting:
            events = selectors.EVENT_WRITE if client.outbox else selectors.EVENT_READ
            self._selector.modify(client.socket, events, client)
            client.deadline = time.monotonic() + _SECONDS_PER_MESSAGE if client.outbox else None

    def _drop_stalled(self) -> None:
        """One with arrays stays: it may be merely suspended, and would wake to reused bytes."""
        now = time.monotonic()
        for client in [each for each in self._clients if each.deadline and each.deadline < now]:
            self._serve(client)  # the delay may have been the server's own
            is_stalled = client in self._clients and client.deadline and client.deadline < now
            if is_stalled and not self._store.has_exports(client):
                self._refuse(client, ServiceError("the client stalled in the middle of a message"))

    def _refuse(self, client: _Client, error: ServiceError) -> None:
        if not client.outbox:
            with suppress(OSError):
                client.socket.send(message(Kind.ERROR, encode_error(error)), socket.MSG_NOSIGNAL)
        self._drop(client)

    def _drop(self, client: _Client) -> None:
        del self._clients[client]
        self._selector.unregister(client.socket)
        client.socket.close()
        self._store.disconnect(client)
