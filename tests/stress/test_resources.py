"""What is made and dropped in turn must leave nothing behind."""

import ctypes
import gc
import os
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from numba import njit

import nballoc
from nballoc.system import mapping

from ..conftest import ALL_ALLOCATORS
from ..support import GIB, IS_LINUX, KIB, MIB, address_space, isolated, resident
from . import workout

pytestmark = pytest.mark.slow


def first_free_thread_key():
    libc, key = ctypes.CDLL(None), ctypes.c_uint()
    assert libc.pthread_key_create(ctypes.byref(key), None) == 0
    libc.pthread_key_delete(key)
    return key.value


# name: (how to read it, the growth that is only noise)
GAUGES = {
    "memory": (resident, 2 * MIB),
    "objects": (lambda: len(gc.get_objects()), 50),
    "reservations": (lambda: len(mapping._reserved), 0),
}
LINUX_GAUGES = {
    "address space": (address_space, 256 * MIB),  # the C library's arenas and cached stacks
    "mappings": (lambda: Path("/proc/self/maps").read_text().count("\n"), 12),
    "descriptors": (lambda: len(os.listdir("/proc/self/fd")), 0),
    "thread keys": (first_free_thread_key, 0),
}
if IS_LINUX:
    GAUGES |= LINUX_GAUGES


def read_gauges():
    gc.collect()
    time.sleep(0.05)  # `join` returns just before a thread has ended
    return {name: read() for name, (read, _) in GAUGES.items()}


def assert_no_growth(step, count, warm_up=100):
    for number in range(warm_up):
        step(number)
    before = read_gauges()
    for number in range(count):
        step(number)
    growth = {name: value - before[name] for name, value in read_gauges().items()}
    assert all(growth[name] <= noise for name, (_, noise) in GAUGES.items()), growth


def make_and_drop(number):
    """Each kind of allocator, ending in each way."""
    kind = list(ALL_ALLOCATORS)[number % 4]
    allocator = ALL_ALLOCATORS[kind](limit=[None, 64 * MIB, GIB][number % 3])
    arrays = [allocator.zeros(100), allocator.empty(10_000)]
    if kind != "arena":
        with nballoc.use(allocator), nballoc.record(allocator):
            arrays.append(np.ones(100))
        workout.install(allocator)
        allocator.constant(arrays[0])
    if number % 5 < 2:
        allocator.close()
    if number % 5 % 2:
        del allocator
    arrays[1][:] = 1


def allocators_in_turn(count):
    assert_no_growth(make_and_drop, count)


def test_allocators_in_turn(effort):
    isolated(allocators_in_turn, effort(600, 10_000))


def threads_in_turn(count):
    allocators = [make() for make in ALL_ALLOCATORS.values()]

    def work():
        with allocators[-1].scope():
            for allocator in allocators:
                allocator.empty(100)[:] = 1

    def start_and_join(number):
        threading.stack_size(256 * KIB + number % 50 * 16 * KIB)  # so that identities differ
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()

    assert_no_growth(start_and_join, count)
    for allocator in allocators:
        allocator.check()
        stats = allocator.stats()
        assert stats.used_bytes == stats.cached_bytes == 0
        assert stats.peak_bytes < MIB


def test_threads_in_turn(effort):
    isolated(threads_in_turn, effort(500, 10_000))


def allocators_at_once(count):
    def make_all(_):
        before = resident()
        allocators = [list(ALL_ALLOCATORS.values())[number % 4]() for number in range(count)]
        arrays = [allocator.zeros(1000) for allocator in allocators]
        assert resident() - before < count * 128 * KIB
        assert min(allocator.limit for allocator in allocators) >= 64 * MIB
        assert len({array.ctypes.data for array in arrays}) == count
        assert np.empty(GIB, np.uint8).size  # the rest of the program still has room

    make_and_drop(0)
    # An arena's range is never unmapped, and serves a later arena only if it is long enough. The
    # default lengths vary in a crowded address space, so the stock takes some rounds to settle.
    assert_no_growth(make_all, 2, warm_up=count // 100)


@pytest.mark.skipif("UNDER_WINE" in os.environ, reason="Wine spends a byte on each reserved page")
def test_allocators_at_once(effort):
    isolated(allocators_at_once, effort(200, 1000))


@njit(cache=True)
def fill(allocator, handles):
    for i in range(len(handles)):
        piece = allocator.alloc(1 + i % 16, np.int64)
        piece.view(np.int64)[:] = handles[i] = piece.handle


@njit(cache=True)
def free_intact(allocator, handles):
    """Returns how many of the pieces still held their pattern."""
    intact = 0
    for handle in handles:
        intact += allocator.piece(handle).view(np.int64)[-1] == handle and allocator.free(handle)
    return intact


@pytest.mark.parametrize("kind", ["pool", "good_fit", "best_fit"])
def test_many_live_blocks(kind, effort, seed):
    count = effort(200_000, 10_000_000)
    with ALL_ALLOCATORS[kind](alignment=64) as allocator:
        handles = np.empty(count, np.int64)
        fill(allocator, handles)
        assert allocator.stats().allocation_count == count
        first, second = np.random.default_rng(seed).permutation(handles).reshape(2, -1)
        assert free_intact(allocator, first) == count // 2
        allocator.check()
        assert len(allocator.allocations) == count // 2
        assert free_intact(allocator, second) == count // 2
        allocator.trim()
        assert allocator.gaps.tolist() == [(0, allocator.size)]
