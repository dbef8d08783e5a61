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
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import nballoc
from nballoc import AllocationError, GlobalData, ServiceError, connect, serve
from nballoc.services import protocol
from nballoc.services.addresses import address_to_serve
from nballoc.services.protocol import HEADER, Kind, message, pack
from nballoc.services.server import run_server
from nballoc.system import headroom, mapping
from tests.services.service_contract import eventually, held
from tests.support import KIB, MIB, ROOT, python, run_script

# Threads of the test runner, or of other tests, may make Python warn.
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


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
@pytest.mark.slow
def test_a_worker_returns_a_result(service, method):
    context = multiprocessing.get_context(method)
    with service.put([1, 2]) as data, ProcessPoolExecutor(1, context) as executor:
        handle = executor.submit(double, service, data.handle).result()
    with GlobalData(service, handle):
        assert service.get(handle).tolist() == [2, 4]


def forget_to_detach(service):
    return service.put([1])


def return_a_bare_handle(service):
    return service.put([1]).handle


def return_a_draft(service):
    with service.create(1) as draft:
        return draft


def fail(service):
    with service.put([1]), service.create(MIB, np.uint8):
        raise ZeroDivisionError


def test_the_mistakes_of_a_worker_are_explained_and_leak_nothing(service):
    with ProcessPoolExecutor(1, FORK) as executor:
        for task in (forget_to_detach, return_a_draft):
            with pytest.raises(TypeError, match=r"detach\(\)"):
                executor.submit(task, service).result()
        handle = executor.submit(return_a_bare_handle, service).result()
        with pytest.raises(ZeroDivisionError):
            executor.submit(fail, service).result()
    eventually(lambda: service.stats().used_bytes == 0)
    with pytest.raises(nballoc.ReleasedHandleError, match=r"keep the GlobalData.*detach\(\)"):
        GlobalData(service, handle)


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


@pytest.mark.slow
def test_a_fork_meets_no_thread_of_the_client(server):
    code = f"""
        import os, warnings, nballoc
        warnings.simplefilter("always")
        threads = []
        os.register_at_fork(after_in_parent=lambda: threads.append(os.listdir("/proc/self/task")))

        def fork():
            if os.fork() == 0:
                os._exit(0)
            os.wait()

        service = nballoc.connect({server.address!r})
        for turn in range(30):
            data = service.put([turn])
            nballoc.connect({server.address!r}).close()
            fork()
            assert service.get(data.handle).tolist() == [turn]
            fork()
            del data
            fork()
        print(max(map(len, threads)), service.stats().data_count)
    """
    assert run_script(code, OPENBLAS_NUM_THREADS="1") == "1 0\n"


def test_collection_after_a_fork_reaches_the_server(server, service):
    with connect(server.address) as other:
        data = other.put([1])
        with forked(int):
            del data
        eventually(lambda: held(service) == (0, 0))


def test_a_client_that_cannot_start_its_thread(server):
    with connect(server.address) as other:
        refusing = mock.patch("_thread.start_new_thread", side_effect=RuntimeError)
        with refusing, pytest.raises(ServiceError, match="cannot start the thread"):
            other.put([1])
        assert other.stats().used_bytes == 0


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


def control_group(folder, kind, limit, usage, cached):
    names = headroom._NAMES[kind]
    folder.mkdir(parents=True)
    (folder / names.limit).write_text(f"{limit}\n")
    (folder / names.usage).write_text(f"{usage}\n")
    (folder / "memory.stat").write_text(f"shmem {usage - cached}\n{names.caches[1]} {cached}\n")


@pytest.mark.parametrize(
    ("kind", "membership", "no_limit"),
    [("cgroup2", "0::", "max"), ("cgroup", "0::/\n4:memory:", 2**63 - 4096)],
)
def test_the_limit_of_a_control_group_is_a_shortage(address, tmp_path, kind, membership, no_limit):
    (tmp_path / "cgroup").write_text(f"3:cpu:/other\n{membership}/box/job\n")
    (tmp_path / "mountinfo").write_text(f"40 36 0:36 /box {tmp_path}/top rw - {kind} none rw\n")
    control_group(tmp_path / "top", kind, 64 * MIB, usage=60 * MIB, cached=6 * MIB)
    control_group(tmp_path / "top/job", kind, no_limit, usage=MIB, cached=0)
    contained = mock.patch.object(headroom, "_PROCESS", tmp_path)
    with patched_server(address, contained.start), connect(address) as service:
        with pytest.raises(AllocationError, match="system"):
            service.create(8 * MIB + 1, np.uint8)
        with service.put(np.ones(8 * MIB, np.uint8)):
            assert held(service) == (1, 1)


def test_freed_memory_goes_back_beyond_a_bound(service):
    descriptor = service._session().connection.view._descriptor
    with service.put([5]) as neighbour:
        with service.create(400 * MIB, np.uint8) as draft:
            assert os.fstat(descriptor).st_blocks * 512 == 402 * MIB
        draft.data.release()
        assert service.stats().used_bytes == 8
        assert os.fstat(descriptor).st_blocks * 512 == 258 * MIB
        assert service.get(neighbour.handle).tolist() == [5]
    with pytest.raises(PermissionError):
        os.ftruncate(descriptor, 0)


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_live_address_or_another_file_is_left_alone(server, service, address):
    Path(address).write_text("mine")
    for taken in (server.address, address):
        with pytest.raises(OSError, match="already in use"):
            serve(MIB, taken)
    assert Path(address).read_text() == "mine"
    assert held(connect(server.address)) == (0, 0)


def test_a_long_path(tmp_path):
    folder = tmp_path / ("x" * 100)
    with pytest.raises(OSError, match="at most 107 bytes"):
        serve(MIB, folder / "socket")
    with mock.patch("tempfile.gettempdir", return_value=str(folder)):
        assert len(address_to_serve(None)) <= 107


def test_a_server_is_neither_an_address_nor_a_service(server, service):
    with pytest.raises(TypeError, match=r"`server\.address`"):
        connect(server)
    with pytest.raises(TypeError, match="pass the service"):
        pickle.dumps(server)
    with service.put([1]) as data, pytest.raises(TypeError, match="from `connect`"):
        GlobalData(server, data.handle)


@pytest.mark.slow
def test_a_service_after_the_end_of_its_server(address):
    with serve(MIB, address):
        service = connect(address)
    with pytest.raises(ServiceError, match="ends with its `with` block"):
        service.put([1])


@pytest.mark.slow
def test_a_server_ends_with_its_parent(address):
    code = (
        f"import nballoc, os; print(nballoc.serve(4096, {address!r}).pid, flush=True); os._exit(0)"
    )
    pid = int(python("-c", code).stdout)
    eventually(lambda: has_ended(pid))
    assert not os.path.exists(address)


@pytest.mark.slow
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


def test_finalizers_in_the_middle_of_a_request(service):
    channel = service._session().connection._channel
    collected, released, receive = [service.put([1])], service.put([2]), channel._receive

    def interfere(*arguments):
        collected.clear()
        released.release()
        return receive(*arguments)

    with mock.patch.object(channel, "_receive", interfere):
        assert held(service) == (2, 2)
    assert held(service) == (0, 0)
