"""One client of a server: its thread, its arrays and its finalizers."""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from nballoc import ServiceError, connect
from tests.services.service_contract import eventually, held
from tests.support import needs_shared_memory

pytestmark = needs_shared_memory


def test_a_client_that_cannot_start_its_thread(server):
    with connect(server.address) as other:
        refusing = mock.patch("_thread.start_new_thread", side_effect=RuntimeError)
        with refusing, pytest.raises(ServiceError, match="cannot start the thread"):
            other.put([1])
        assert other.stats().used_bytes == 0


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


def test_metadata_that_cannot_be_sent_is_reported(service):
    with pytest.warns(RuntimeWarning, match="metadata is lost") as caught:
        data = service.put(np.ones(2, np.dtype("f4", metadata={"kind": str})))
    with data:
        assert service.get(data.handle).tolist() == [1, 1]
    assert caught[0].filename == __file__
