"""The contract, in this process and through a server."""

import gc

import numpy as np
import pytest

import nballoc
from tests.services.service_contract import ServiceContract, eventually, held
from tests.support import MIB, needs_shared_memory


class TestLocalService(ServiceContract):
    @pytest.fixture
    def service(self, allocator):
        return nballoc.LocalService(allocator)

    def test_a_draft_is_not_copied(self, service):
        with service.create(100, np.int8) as draft:
            array = draft.array
        assert np.shares_memory(array, service.get(draft.data.handle))

    def test_a_finalizer_inside_a_call_waits_its_turn(self, service):
        instances = [service.put([1])]

        def call():
            instances.clear()
            assert held(service) == (1, 1)

        service._store._locked(call)
        assert held(service) == (0, 0)

    def test_a_failure_in_a_finalizer_is_logged(self, service, caplog):
        data = service.put([1])
        service.unregister([data.handle])
        del data
        gc.collect()
        assert "could not release" in caplog.text


@pytest.fixture(scope="module")
def server():
    with nballoc.serve("16 MiB") as server:
        yield server


@needs_shared_memory
class TestSharedService(ServiceContract):
    @pytest.fixture
    def service(self, server):
        gc.collect()
        with nballoc.connect(server.address) as service:
            eventually(lambda: service.stats() == nballoc.ServiceStats(0, 0, 0, 16 * MIB))
            yield service


def test_an_arena_cannot_hold_data(arena):
    with pytest.raises(TypeError, match="Allocator or a Pool"):
        nballoc.LocalService(arena)


@needs_shared_memory
def test_an_allocator_on_a_shared_device(monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)  # as in conda's Python
    with nballoc.Allocator(limit=MIB, device=nballoc.SharedDevice()) as allocator:
        assert (allocator.size, allocator.zeros(10).sum()) == (MIB, 0)
