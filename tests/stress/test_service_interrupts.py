"""Ctrl-C and garbage collection at every point of a service's calls."""

import gc
import itertools
import random
import signal
import sys
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import nballoc
from nballoc import GlobalData, ServiceStats
from nballoc.services import background
from nballoc.services.protocol import Kind
from tests.services.service_contract import eventually, held
from tests.support import MIB, in_thread, in_threads, needs_shared_memory

pytestmark = pytest.mark.slow

EMPTY = ServiceStats(0, 0, 0, 64 * MIB)


@pytest.fixture(scope="module")
def server():
    with nballoc.serve(EMPTY.limit) as server:
        yield server


@pytest.fixture
def shared(server):
    with nballoc.connect(server.address) as service:
        eventually(lambda: service.stats() == EMPTY)
        yield service
        gc.collect()
        # An interrupt can fall between `detach` and the taking over.
        with nballoc.connect(server.address) as sweeper, suppress(KeyError):
            service.close()
            last = sweeper.put([0]).detach()
            sweeper.unregister(replace(last, _serial=each + 1) for each in range(last._serial))


@pytest.fixture(params=[pytest.param("shared", marks=needs_shared_memory), "local"])
def service(request):
    if request.param == "shared":
        return request.getfixturevalue("shared")
    return nballoc.LocalService(request.getfixturevalue("pool"))


@pytest.fixture
def quiet_finalizers(monkeypatch):
    """Python cannot raise an interrupt that lands in a finalizer, and reports it instead."""
    reports = []
    monkeypatch.setattr(sys, "unraisablehook", reports.append)
    yield
    assert {report.exc_type for report in reports} <= {KeyboardInterrupt}
    reports.clear()


@contextmanager
def handling(number, handler):
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


def use_every_call(service, value):
    with service.put([value]) as data, service.acquire(data.handle):
        assert service.get(data.handle).tolist() == [value]
    with service.create(3, np.int64) as draft:
        draft.array[:] = value
    with GlobalData(service, draft.data.detach()) as data:
        assert service.get(data.handle).tolist() == [value] * 3


def assert_usable(service):
    in_thread(lambda: use_every_call(service, -1))
    before = held(service)
    use_every_call(service, -2)
    assert held(service) <= before


@contextmanager
def interrupt_at(point):
    """Raise at a function's start or after a builtin's return, which is where Python does."""
    points = itertools.count()

    def profile(frame, event, _):
        is_ours = frame.f_globals.get("__name__", "").startswith("nballoc.")
        if is_ours and event in ("call", "c_return") and next(points) == point:
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        sys.setprofile(profile)
        try:
            yield points
        finally:
            sys.setprofile(None)


@pytest.mark.usefixtures("quiet_finalizers")
def test_an_interrupt_at_each_point(service, effort, seed):
    use_every_call(service, 0)
    with interrupt_at(None) as points:
        use_every_call(service, 0)
    count, stride = next(points), effort(5, 1)
    assert count > 100
    for point in range(seed % stride, count, stride):
        if point % 2:
            background._stop_all()  # as a fork does, so that the call must start the thread
        with interrupt_at(point):
            use_every_call(service, point)
        assert_usable(service)


@needs_shared_memory
@pytest.mark.usefixtures("quiet_finalizers")
def test_real_signals_at_random_times(shared, effort, seed):
    rng, is_armed, interrupts = random.Random(seed), False, 0

    def handler(*_):
        if is_armed:
            raise KeyboardInterrupt

    def press(finished):
        while not finished.wait(rng.uniform(0, 0.002)):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    finished = threading.Event()
    finger = threading.Thread(target=press, args=[finished])
    with shared.put([7]) as kept, handling(signal.SIGINT, handler):
        finger.start()
        try:
            while interrupts < effort(200, 10_000):
                try:
                    try:
                        is_armed = True
                        use_every_call(shared, interrupts)
                    finally:
                        is_armed = False
                except KeyboardInterrupt:
                    interrupts += 1
                assert shared.get(kept.handle).tolist() == [7]
        finally:
            finished.set()
            finger.join()
    assert_usable(shared)


@needs_shared_memory
@pytest.mark.parametrize("call", ["put", "get", "acquire", "adopt"])
def test_an_abandoned_request_is_undone(shared, call):
    channel, is_interrupted = shared._session().connection._channel, threading.Event()
    exchange, handle = channel.exchange, shared.put([1]).detach()
    before = shared.stats()

    def interrupt(kind, body):
        while kind != Kind.CREATE and not is_interrupted.wait(0.01):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return exchange(kind, body)

    def handler(*_):
        if not is_interrupted.is_set():
            is_interrupted.set()
            raise KeyboardInterrupt

    calls = {
        "put": lambda: shared.put([2]),
        "get": lambda: shared.get(handle),
        "acquire": lambda: shared.acquire(handle),
        "adopt": lambda: GlobalData(shared, handle),
    }
    with handling(signal.SIGINT, handler), mock.patch.object(channel, "exchange", interrupt):
        with pytest.raises(KeyboardInterrupt):
            calls[call]()
        assert shared.stats() == before
    GlobalData(shared, handle).release()
    assert shared.stats() == EMPTY


@pytest.fixture
def eager_collector():
    previous = gc.get_threshold()
    gc.freeze()
    gc.set_threshold(1, 1, 1)
    yield
    gc.set_threshold(*previous)
    gc.unfreeze()


class Cycle:
    """Garbage whose finalizer makes a call, wherever the collector happens to run."""

    def __init__(self, *contents, last_act=int):
        self.contents, self.last_act, self.cycle = contents, last_act, self

    def __del__(self):
        self.last_act()


@pytest.mark.usefixtures("eager_collector")
def test_collection_at_every_allocation(service, effort, caplog):
    def work(thread):
        for turn in range(effort(30, 1500)):
            data = service.put([thread, turn])
            Cycle(service.acquire(data.handle), service.get(data.handle))
            Cycle(last_act=service.acquire(data.handle).release)
            if thread == 0 and turn % 10 == 0:
                background._stop_all()
            assert service.get(data.handle).tolist() == [thread, turn]
            use_every_call(service, turn)

    in_threads(work, 3)
    gc.collect()
    eventually(lambda: service.stats().used_bytes == 0)
    assert caplog.text == ""


@needs_shared_memory
def test_a_finalizer_on_a_thread_that_has_not_begun_its_work(shared):
    run, instances = background.BackgroundThread._run, [shared.put([1])]

    def finalize_first(self):
        if instances:
            instances.pop().release()
        run(self)

    background._stop_all()
    with mock.patch.object(background.BackgroundThread, "_run", finalize_first):
        shared.stats()
    assert held(shared) == (0, 0)
