"""Servers and clients in forked processes."""

import multiprocessing
from contextlib import contextmanager

import pytest

from nballoc.services.server import run_server
from tests.support import IS_LINUX, MIB

# Threads of the test runner, or of other tests, may make Python warn.
MAY_FORK = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
FORK = multiprocessing.get_context("fork" if IS_LINUX else None)  # elsewhere nothing uses it
LIMIT = 512 * MIB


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
