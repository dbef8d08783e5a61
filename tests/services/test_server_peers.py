"""A server and peers that are foreign, malformed, stalled or many."""

import os
import pickle
import socket
import stat
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

from nballoc import GlobalData, ServiceError, connect
from nballoc.services import protocol
from nballoc.services.protocol import HEADER, Kind, message, pack
from tests.services.service_contract import held
from tests.services.support import MAY_FORK, forked, patched_server
from tests.support import KIB, needs_shared_memory

pytestmark = [MAY_FORK, needs_shared_memory]


@contextmanager
def raw_client(address, greet=False):
    with socket.socket(socket.AF_UNIX) as peer:
        peer.settimeout(30)
        peer.connect(address)
        if greet:
            peer.sendall(message(Kind.HELLO))
            peer.recv(100)
        yield peer


def refusal(peer):
    return str(protocol.decode_error(peer.recv(1000)[HEADER.size :]))


def test_only_the_owner_connects(server, address):
    assert stat.S_IMODE(os.stat(server.address).st_mode) == 0o600
    someone_else = mock.patch.object(os, "geteuid", return_value=os.geteuid() + 1)
    with patched_server(address, someone_else.start), raw_client(address) as peer:
        assert "only the user" in refusal(peer)
    with someone_else, pytest.raises(ServiceError, match="another user"):
        connect(server.address)


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (pickle.dumps(list(range(9))), "not nballoc's protocol"),
        (HEADER.pack(b"NBAL", 99, Kind.STATS, 0), "version 99"),
        (HEADER.pack(b"NBAL", 1, Kind.RELEASE, 2**31), "above the limit"),
        (message(77), "malformed"),
        (message(Kind.GET, b"odd"), "malformed"),
        (message(Kind.CREATE, pack([1, -1])), "malformed"),
        (message(Kind.PUBLISH, pack([1])), "malformed"),
        (message(Kind.STATS) * 2, "before the last one"),
    ],
)
def test_garbage_is_refused(server, service, data, complaint):
    with raw_client(server.address, greet=True) as peer:
        peer.sendall(data)
        assert complaint in refusal(peer)
        assert peer.recv(1) == b""
    assert held(service) == (0, 0)


@pytest.mark.slow
def test_stalled_clients_delay_nobody_and_are_dropped(address):
    impatient = mock.patch("nballoc.services.server._SECONDS_PER_MESSAGE", 1)
    wide = np.zeros(1, [("x" * 400 * KIB, "u1")])  # its layout overflows a socket's buffer
    with (
        patched_server(address, impatient.start),
        connect(address) as service,
        service.put(wide) as data,
        raw_client(address) as silent,
        raw_client(address, greet=True) as truncated,
        raw_client(address, greet=True) as deaf,
    ):
        truncated.sendall(message(Kind.ACQUIRE, pack([1]))[:-1])
        deaf.sendall(message(Kind.GET, pack([1, data.handle._serial])))
        assert service.get(data.handle).dtype == wide.dtype
        assert "stalled" in refusal(silent)
        assert "stalled" in refusal(truncated)


def few_descriptors():
    import resource  # which Windows lacks

    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))


def test_silent_clients_cannot_use_up_the_descriptors(address):
    with patched_server(address, few_descriptors):
        peers = [socket.socket(socket.AF_UNIX) for _ in range(300)]
        try:
            for peer in peers:
                peer.connect(address)
            assert held(connect(address)) == (0, 0)
        finally:
            for peer in peers:
                peer.close()


@pytest.mark.slow
def test_many_arrays_need_few_descriptors(address):
    def client():
        few_descriptors()
        service = connect(address)
        instances = [service.put([i]) for i in range(10_000)]
        arrays = [service.get(data.handle) for data in instances]
        GlobalData.release_all(instances)
        assert np.concatenate(arrays).tolist() == list(range(10_000))

    with patched_server(address, few_descriptors), forked(client) as process:
        process.join()
        assert process.exitcode == 0
