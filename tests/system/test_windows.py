"""What is particular to Windows."""

import ctypes
import struct

import numpy as np
import pytest

import nballoc
from nballoc import system
from nballoc.system import mapping
from tests.conftest import ALL_ALLOCATORS
from tests.support import GIB, IS_WINDOWS, MIB, python

pytestmark = pytest.mark.skipif(not IS_WINDOWS, reason="this is not Windows")

_COMMITTED = 0x1000


def committed_bytes():
    """Of the whole process, from a walk over its addresses."""
    query, info = ctypes.CDLL("kernel32").VirtualQuery, ctypes.create_string_buffer(48)
    address = total = 0
    while query(ctypes.c_void_p(address), info, ctypes.c_size_t(len(info))):
        length, state = struct.unpack_from("<24xQI", info)
        address, total = address + length, total + length * (state == _COMMITTED)
    return total


@pytest.mark.parametrize("kind", ALL_ALLOCATORS)
def test_an_allocator_commits_only_what_it_has_grown_to(kind):
    def use(allocator):
        if kind != "arena":
            with nballoc.use(allocator), nballoc.record(allocator):
                np.ones(1)

    with ALL_ALLOCATORS[kind]() as first:
        use(first)
        before = committed_bytes()
        with ALL_ALLOCATORS[kind](limit=16 * GIB) as allocator:
            assert committed_bytes() - before < 4 * MIB
            use(allocator)
            assert committed_bytes() - before < allocator.stats().size + 8 * MIB


def test_a_pool_gives_its_commit_back(pool):
    pool.empty(GIB, np.uint8), pool.trim()
    before, array = committed_bytes(), pool.empty(GIB, np.uint8)
    assert committed_bytes() - before > GIB - 8 * MIB
    del array
    pool.trim()
    assert committed_bytes() - before < 8 * MIB


def test_a_released_reservation_is_free_again():
    reservation = mapping.Reservation()
    address = reservation.obtain(GIB, 64 * MIB)
    reservation.release()
    assert not system.commit(address, MIB)


def test_a_refusal_names_the_commit_limit():
    assert "commit limit" in mapping.explain_refusal(2**45)


@pytest.mark.parametrize("call", ["serve()", "connect('x')", "SharedDevice()"])
def test_shared_memory_is_refused_with_the_alternatives(call):
    with pytest.raises(OSError, match=r"need Linux.*LocalService.*Dask"):
        eval(call, {name: getattr(nballoc, name) for name in nballoc.__all__})


@pytest.mark.slow
def test_the_command_refuses_to_serve():
    result = python("-m", "nballoc", "serve")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "LocalService" in result.stderr
