"""How a server starts and ends, and its address."""

import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import nballoc
from nballoc import GlobalData, ServiceError, connect, serve
from nballoc.services.addresses import address_to_serve
from tests.services.service_contract import eventually, held
from tests.support import MIB, ROOT, needs_shared_memory, python

pytestmark = needs_shared_memory


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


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
