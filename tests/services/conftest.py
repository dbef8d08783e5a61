"""A server for each module, and a client for each test."""

import pytest

import nballoc
from nballoc import connect, serve
from tests.services.service_contract import eventually
from tests.services.support import LIMIT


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
