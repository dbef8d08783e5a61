"""A server's clients in other processes: workers, forks and deaths."""

import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import nballoc
from nballoc import GlobalData, connect
from tests.services.service_contract import eventually, held
from tests.services.support import FORK, LIMIT, MAY_FORK, forked
from tests.support import MIB, needs_shared_memory, run_script

pytestmark = [MAY_FORK, needs_shared_memory]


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
