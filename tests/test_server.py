"""The server and its clients: other processes, and everything that can go wrong."""

import errno
import multiprocessing
import os
import pickle
import resource
import signal
import socket
import stat
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import nballoc
from nballoc import AllocationError, GlobalData, ServiceError, connect, serve
from nballoc.devices import mapping
from nballoc.services import protocol
from nballoc.services.protocol import HEADER, Kind, message, pack
from nballoc.services.server import run_server

from .service_contract import eventually, held
from .support import KIB, MIB, ROOT, python

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
FORK = multiprocessing.get_context("fork")
LIMIT = 512 * MIB


@pytest.fixture(scope="module")
def server():
    with serve(LIMIT) as server:
        yield server


@pytest.fixture
def service(server):
    with connect(server.address) as service:
        eventually(lambda: service.stats() == nballoc.ServiceStats(0, 0, 0, LIMIT))
        yield service


@pytest.fixture
def address(tmp_path_factory):
    return str(tmp_path_factory.mktemp("s") / "socket")


@contextmanager
def forked(function):
    process = FORK.Process(target=function)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


@contextmanager
def patched_server(address, patch):
    ready = FORK.Event()

    def run():
        patch()
        run_server(16 * MIB, address, lambda _: ready.set())

    with forked(run):
        assert ready.wait(120)
        yield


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


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


def double(service, handle):
    return service.put(2 * service.get(handle)).detach()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_returns_a_result(service, method):
    context = multiprocessing.get_context(method)
    with service.put([1, 2]) as data, ProcessPoolExecutor(1, context) as executor:
        handle = executor.submit(double, service, data.handle).result()
    with GlobalData(service, handle):
        assert service.get(handle).tolist() == [2, 4]


def test_a_forked_child_releases_nothing_of_its_parent(service):
    data = service.put([1])
    with service.put([2]) as released:
        arrays = [service.get(released.handle)]

    def child():
        data.release()
        arrays.clear()
        assert service.get(data.handle).tolist() == [1]
        service.close()

    with forked(child) as process:
        process.join()
        assert process.exitcode == 0
    assert service.stats() == nballoc.ServiceStats(1, 1, 16, LIMIT)


def test_a_killed_client_loses_only_its_own_even_if_its_child_lives(service):
    ours, theirs = FORK.Pipe()

    def client():
        _held = service.acquire(data.handle), service.put([3]), service.get(data.handle)
        with service.create(MIB, np.uint8):
            if os.fork() == 0:
                theirs.send("forked")
                theirs.poll(60)
                os._exit(0)
            signal.pause()

    with ours, theirs, service.put([1, 2]) as data:
        with forked(client):
            ours.recv()
            assert service.stats() == nballoc.ServiceStats(2, 3, MIB + 24, LIMIT)
        try:
            eventually(lambda: service.stats() == nballoc.ServiceStats(1, 1, 16, LIMIT))
        finally:
            ours.send("end")
        assert service.get(data.handle).tolist() == [1, 2]


def test_collection_reaches_the_server_without_another_call(server, service):
    with connect(server.address) as other:
        data = other.put([1])
        array = other.get(data.handle)
        del data, array
        eventually(lambda: service.stats().used_bytes == 0)


def test_arrays_outlive_a_closed_client(server, service):
    with connect(server.address) as other:
        data = other.put(np.full(100, 7))
        array = other.get(data.handle)
    with service.put(np.full(100, 8)):
        assert (held(service), array.sum()) == ((1, 1), 700)
    with pytest.raises(ServiceError, match="closed"):
        other.stats()


def test_arrays_are_mapped_read_only(service):
    with service.put([1]) as data:
        array = service.get(data.handle)
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, permissions = line.split()[:2]
        if array.ctypes.data in range(*(int(end, 16) for end in span.split("-"))):
            break
    assert permissions == "r--s"


def test_a_full_store_refuses_and_evicts_nothing(service):
    with service.put([1]) as data:
        with pytest.raises(AllocationError) as caught:
            service.create(LIMIT, np.uint8)
        assert (caught.value.cause, caught.value.limit) == ("limit", LIMIT)
        assert service.get(data.handle).tolist() == [1]


@pytest.mark.parametrize(
    "patch",
    [
        mock.patch.object(os, "posix_fallocate", side_effect=OSError(errno.ENOSPC, "full")),
        mock.patch.object(mapping, "spare_memory", return_value=0),
    ],
)
def test_a_shortage_of_pages_is_an_allocation_error(address, patch):
    with patched_server(address, patch.start), connect(address) as service:
        with pytest.raises(AllocationError, match="system"):
            service.put([1])
        assert service.stats().used_bytes == 0


def test_freed_memory_goes_back_beyond_a_bound(service):
    descriptor = service._lease().connection.view._descriptor
    with service.put([5]) as neighbour:
        with service.create(400 * MIB, np.uint8) as draft:
            assert os.fstat(descriptor).st_blocks * 512 == 402 * MIB
        draft.data.release()
        assert service.stats().used_bytes == 8
        assert os.fstat(descriptor).st_blocks * 512 == 258 * MIB
        assert service.get(neighbour.handle).tolist() == [5]
    with pytest.raises(PermissionError):
        os.ftruncate(descriptor, 0)


def test_a_dead_server(address, caplog):
    with serve(MIB, address) as first, connect(address) as service:
        data, copy = service.put([1, 2]), pickle.loads(pickle.dumps(service))
        array, handle = service.get(data.handle), data.handle
        os.kill(first.pid, signal.SIGKILL)
        eventually(lambda: has_ended(first.pid))
        for call in (service.stats, lambda: service.put([1]), lambda: connect(address)):
            with pytest.raises(ServiceError, match=address):
                call()
        del data
        assert "could not release" in caplog.text
        with serve(MIB, address), connect(address) as fresh, fresh.put([3, 4]):
            with pytest.raises(nballoc.UnknownHandleError):
                fresh.get(handle)
            with pytest.raises(ServiceError, match="another has begun"):
                copy.stats()
    assert array.tolist() == [1, 2]
    assert not os.path.exists(address)


def test_a_live_address_or_another_file_is_left_alone(server, service, address):
    Path(address).write_text("mine")
    for taken in (server.address, address):
        with pytest.raises(OSError, match="already in use"):
            serve(MIB, taken)
    assert Path(address).read_text() == "mine"
    assert held(connect(server.address)) == (0, 0)


def test_a_server_ends_with_its_parent(address):
    code = (
        f"import nballoc, os; print(nballoc.serve(4096, {address!r}).pid, flush=True); os._exit(0)"
    )
    pid = int(python("-c", code).stdout)
    eventually(lambda: has_ended(pid))
    assert not os.path.exists(address)


def test_the_command(address):
    command = [sys.executable, "-m", "nballoc", "serve", "--limit", "8MiB", "--address", address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as process:
        try:
            assert process.stdout.readline() == f"serving up to 8 MiB at {address}\n"
            with connect(address) as service:
                assert service.stats().limit == 8 * MIB
        finally:
            process.terminate()
    assert (process.returncode, os.path.exists(address)) == (0, False)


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


def test_stalled_clients_delay_nobody_and_are_dropped(address):
    impatient = mock.patch("nballoc.services.server._PATIENCE", 1)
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
        deaf.sendall(message(Kind.GET, pack([1, data.handle.serial])))
        assert service.get(data.handle).dtype == wide.dtype
        assert "stalled" in refusal(silent)
        assert "stalled" in refusal(truncated)


def few_descriptors():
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


def test_finalizers_in_the_middle_of_a_request(service):
    connection = service._lease().connection
    collected, released, receive = [service.put([1])], service.put([2]), connection._receive

    def interfere(start):
        collected.clear()
        released.release()
        return receive(start)

    with mock.patch.object(connection, "_receive", interfere):
        assert held(service) == (2, 2)
    assert held(service) == (0, 0)


def test_ctrl_c_in_the_middle_of_a_request(service):
    connection, interrupted = service._lease().connection, threading.Event()
    receive = connection._receive

    def interrupt(start):
        while not interrupted.wait(0.05):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        return receive(start)

    def handler(*_):
        if not interrupted.is_set():
            interrupted.set()
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGUSR1, handler)
    with service.put([1]) as data:
        with mock.patch.object(connection, "_receive", interrupt), pytest.raises(KeyboardInterrupt):
            service.acquire(data.handle)
        assert service.get(data.handle).tolist() == [1]
        assert held(service) == (1, 1)
    signal.signal(signal.SIGUSR1, previous)
