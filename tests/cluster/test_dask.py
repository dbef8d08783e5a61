"""The plugin and the service, on real clusters on loopback."""

import asyncio
import gc
import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numba
import numpy as np
import pytest

dask, distributed = map(pytest.importorskip, ("dask", "distributed"))

import nballoc  # noqa: E402
from nballoc import GlobalData, ReleasedHandleError, ServiceError  # noqa: E402
from nballoc.dask import DaskService, PoolPlugin  # noqa: E402
from tests.services.service_contract import ServiceContract, eventually, held  # noqa: E402

pytestmark = pytest.mark.slow
BIG = 1 << 21  # items


@contextmanager
def cluster_of(workers, **options):
    """By default a cluster closes a worker for good if it is away 15 seconds after any loss."""
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            **options,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client():
    with cluster_of(2) as client:
        yield client


@pytest.fixture
def service(client):
    service = DaskService(client)
    yield service
    gc.collect()
    eventually(lambda: held(service) == (0, 0))


@pytest.fixture
def plugin(client):
    client.register_plugin(PoolPlugin())
    yield
    client.unregister_worker_plugin("nballoc-pool")


def homes(client):
    return sorted(client.nthreads())


def run_on(client, home, function, *arguments):
    return client.submit(function, *arguments, workers=[home], pure=False).result(60)


def is_served():
    return nballoc.get_allocator().owns(np.ones(1000))


def total(service, handle):
    return service.get(handle).sum()


def doubled(service, handle):
    source = service.get(handle)
    with service.create(source.shape, source.dtype) as draft:
        np.multiply(source, 2, out=draft.array)
    return draft.data.detach()


class TestContract(ServiceContract):
    pass


def test_the_plugin_serves_tasks_until_it_is_removed(client):
    def compiled_is_served():
        return nballoc.get_allocator().owns(numba.njit(lambda: np.empty(100))())

    def served():
        return [run_on(client, home, is_served) for home in homes(client)]

    assert served() == [False, False]
    client.register_plugin(PoolPlugin())
    client.register_plugin(PoolPlugin())
    assert served() == [True, True]
    assert run_on(client, homes(client)[0], compiled_is_served)
    client.unregister_worker_plugin("nballoc-pool")
    assert served() == [False, False]


def test_the_last_of_two_plugins_switches_the_pool_off(client):
    def state(dask_worker):
        return is_served(), "nballoc-pool" in dask_worker.periodic_callbacks

    for name in ("first", "second"):
        client.register_plugin(PoolPlugin(), name=name)
    client.unregister_worker_plugin("second")
    assert set(client.run(state).values()) == {(True, True)}
    client.unregister_worker_plugin("first")
    assert set(client.run(state).values()) == {(False, False)}


@pytest.mark.usefixtures("plugin")
def test_an_idle_worker_is_trimmed(client):
    def dirty():
        return int(nballoc.get_allocator()._heap["pages.dirty"])

    def churn():
        np.ones(3 * BIG, np.uint8)
        return dirty()

    home = homes(client)[0]
    assert run_on(client, home, churn) >= 3 * BIG
    eventually(lambda: client.run(dirty, workers=[home])[home] < BIG)


def test_the_holding_worker_reads_without_a_copy(client, service):
    def look(service, handle):
        first, second = service.get(handle), service.get(handle)
        is_pooled = nballoc.get_allocator().owns(first)
        return np.shares_memory(first, second), is_pooled, first.flags.writeable, first.sum()

    with service.put(np.ones(BIG)) as data:
        seen = {home: run_on(client, home, look, service, data.handle) for home in homes(client)}
    assert seen.pop(data.handle.home) == (True, True, False, BIG)
    assert list(seen.values()) == [(False, False, False, BIG)]


@pytest.mark.usefixtures("plugin")
def test_a_task_returns_a_result_by_detach(client, service):
    with service.put(np.arange(4)) as data:
        for home in homes(client):
            handle = run_on(client, home, doubled, service, data.handle)
            with GlobalData(service, handle):
                assert (handle.home, service.get(handle).tolist()) == (home, [0, 2, 4, 6])


def test_busy_workers_read_from_each_other(client, service):
    def swap(service, handle, mine, theirs):
        distributed.Event(mine).set()
        assert distributed.Event(theirs).wait(30)
        result = total(service, handle)
        distributed.Event(f"{mine} done").set()
        assert distributed.Event(f"{theirs} done").wait(30)
        return result

    with service.put([1]) as a, service.put([2]) as b:
        assert sorted([a.handle.home, b.handle.home]) == homes(client)
        futures = [
            client.submit(swap, service, b.handle, "a", "b", workers=[a.handle.home]),
            client.submit(swap, service, a.handle, "b", "a", workers=[b.handle.home]),
        ]
        assert client.gather(futures) == [2, 1]


def test_a_thread_that_a_task_starts_can_use_the_service(client, service):
    def task(service, handle):
        with ThreadPoolExecutor(1) as threads:
            return threads.submit(total, service, handle).result()

    with service.put([3, 4]) as data:
        assert [run_on(client, h, task, service, data.handle) for h in homes(client)] == [7, 7]


def test_a_task_releases_what_it_drops_and_sees_errors(client, service):
    def task(service, handle):
        service.acquire(handle)
        service.put([1])

    with service.put([1]) as data:
        for home in homes(client):
            run_on(client, home, task, service, data.handle)
        eventually(lambda: held(service) == (1, 1))
    for home in homes(client):
        with pytest.raises(ReleasedHandleError):
            run_on(client, home, total, service, data.handle)


def test_the_event_loop_is_never_blocked(client, service):
    instances = [service.put([i]) for i in range(3)]

    async def on_loop():
        with pytest.raises(RuntimeError, match="event loop"):
            service.get(instances[0].handle)
        instances[0].release()
        instances.clear()

    asyncio.run_coroutine_threadsafe(on_loop(), client.loop.asyncio_loop).result(30)
    eventually(lambda: held(service) == (0, 0))


@pytest.mark.parametrize("direct", [True, False])
def test_a_closed_client_loses_only_its_own_references(client, service, direct, caplog):
    address = client.scheduler.address
    with distributed.Client(address, set_as_default=False, direct_to_workers=direct) as other:
        theirs = DaskService(other)
        dropped, shared = theirs.put([1]), theirs.put([2])
        detached = theirs.put([3]).detach()
        assert theirs.get(detached).tolist() == [3]
        mine = service.acquire(shared.handle)
    with pytest.raises(ServiceError, match="client behind this service is closed"):
        theirs.get(detached)
    del dropped, shared
    eventually(lambda: held(service) == (2, 2))
    with mine, GlobalData(service, detached):
        assert [total(service, each) for each in (mine.handle, detached)] == [2, 3]
    assert "could not release" not in caplog.text


def test_only_a_running_client_is_accepted(client):
    with pytest.raises(TypeError, match=r"distributed\.Client"):
        DaskService("a cluster")
    with distributed.Client(client.scheduler.address, set_as_default=False) as other:
        pass
    with pytest.raises(ServiceError, match="not running"):
        DaskService(other)


def test_a_copy_outside_the_cluster_says_so(service):
    with pytest.raises(ServiceError, match="only in a task"):
        pickle.loads(pickle.dumps(service)).stats()


@pytest.mark.usefixtures("plugin")
def test_a_worker_is_lost_and_another_joins(client, service):
    def hold(service, handle):
        threading.current_thread().held = service.acquire(handle)
        return os.getpid()

    doomed, kept, unreleased = (service.put([i]) for i in (1, 2, 3))  # on each worker in turn
    before, home = homes(client), doomed.handle.home
    array = service.get(doomed.handle)
    os.kill(
        run_on(client, home, hold, service, kept.handle), getattr(signal, "SIGKILL", signal.SIGTERM)
    )

    for call in (service.get, service.acquire):
        with pytest.raises(ServiceError, match=home):
            call(doomed.handle)
    with pytest.raises(ServiceError, match=home):
        run_on(client, kept.handle.home, total, service, doomed.handle)
    assert (array.tolist(), total(service, kept.handle)) == ([1], 2)
    eventually(lambda: held(service) == (1, 1))

    eventually(lambda: set(homes(client)) - set(before))
    (newcomer,) = set(homes(client)) - set(before)
    assert run_on(client, newcomer, is_served)
    with GlobalData(service, run_on(client, newcomer, doubled, service, kept.handle)) as result:
        assert (result.handle.home, total(service, result.handle)) == (newcomer, 4)

    with pytest.raises(ServiceError, match=home):
        GlobalData.release_all([doomed, kept, unreleased])
    assert held(service) == (0, 0)


def test_the_service_works_at_once_after_a_restart(client, service):
    handle = service.put([1]).detach()
    client.restart()
    with service.put([2]) as data:
        assert total(service, data.handle) == 2
    with pytest.raises(ServiceError, match="is lost"):
        service.get(handle)


def test_workers_in_this_process_restore_an_earlier_install(pool):
    nballoc.install(pool)
    try:
        with cluster_of(2, processes=False, protocol="tcp://") as client:
            client.register_plugin(PoolPlugin())
            service = DaskService(client)
            with service.put([1, 2]) as data:
                for home in homes(client):
                    assert run_on(client, home, is_served)
                    assert run_on(client, home, total, service, data.handle) == 3
        assert pool.owns(np.ones(1000))
    finally:
        nballoc.uninstall()
