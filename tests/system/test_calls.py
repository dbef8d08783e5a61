"""What the file of every system promises."""

import ctypes
import mmap
import re
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from numba import njit
from numba.core.runtime import _nrt_python

import nballoc
from nballoc import system
from nballoc.system import mapping, thread_identity
from tests.support import (
    GIB,
    IS_LINUX,
    IS_WINDOWS,
    MIB,
    in_threads,
    needs_own_memory,
    needs_proc,
    run_script,
)

PAGE, LENGTH = mmap.PAGESIZE, 64 * MIB


@pytest.fixture
def pages():
    reservation = mapping.Reservation()
    address = reservation.obtain(GIB, 16 * MIB)
    assert address % (16 * MIB) == 0
    assert system.commit(address, LENGTH)
    yield np.ctypeslib.as_array((ctypes.c_uint8 * LENGTH).from_address(address))
    reservation.committed = LENGTH
    reservation.release()


def test_a_second_release_spares_the_next_user_of_the_addresses():
    first, second, before = mapping.Reservation(), mapping.Reservation(), mapping._total[0]
    assert system.commit(first.obtain(GIB), MIB)
    first.committed = MIB
    first.release()
    assert system.commit(second.obtain(GIB), MIB)
    second.committed = MIB
    first.release()
    assert ctypes.string_at(second.address, 1) == b"\0"
    second.release()
    assert mapping._total[0] <= before


@pytest.mark.parametrize("nbytes", [0, PAGE, 40 * MIB])
def test_discard_zeroes_its_pages_and_no_others(pages, nbytes):
    pages[:] = 1
    system.discard(pages.ctypes.data + PAGE, nbytes)
    assert not pages[PAGE : PAGE + nbytes].any()
    assert np.count_nonzero(pages) == LENGTH - nbytes


def test_pages_that_are_committed_again_are_zero(pages):
    pages[:] = 1
    assert system.decommit(pages.ctypes.data + PAGE, 2 * PAGE)
    assert system.commit(pages.ctypes.data + PAGE, 2 * PAGE)
    assert pages[: 4 * PAGE : PAGE].tolist() == [1, 0, 0, 1]


def test_only_the_pages_that_are_touched_are_resident(pages):
    before, address = system.resident_bytes(), pages.ctypes.data
    pages[: LENGTH // 2] = 1
    assert (system.is_resident(address + 1), system.is_resident(address + LENGTH - 1)) == (1, 0)
    assert LENGTH // 4 < system.resident_bytes() - before < LENGTH
    peak, _ = mapping.process_usage()
    assert LENGTH // 2 < peak < mapping.machine_memory()


def refuses_huge_pages(address):
    for mapped in re.split(r"\n(?=\w+-\w+ )", Path("/proc/self/smaps").read_text()):
        start, end = (int(each, 16) for each in mapped.split()[0].split("-"))
        if start <= address < end:
            return "nh" in mapped.partition("VmFlags:")[2].split()
    raise LookupError(address)


@needs_proc
@needs_own_memory
@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="it has none")
def test_huge_pages_that_are_not_asked_for_are_refused(any_allocator):
    """Where the system's setting is `always`, a mapping without that flag gets them."""
    array, heap = any_allocator.zeros(10), any_allocator._heap
    tables = [heap[name] for name in ("extents", "links", "meminfos", "page_map")]
    assert all(map(refuses_huge_pages, [array.ctypes.data, any_allocator._address, *tables]))
    large = any_allocator.empty(16 * MIB, np.uint8)
    assert refuses_huge_pages(large.ctypes.data + 8 * MIB) != mapping.wants_huge_pages()


def test_the_clock_counts_nanoseconds():
    system.clock(), system.sleep(0)
    outer, inner = time.perf_counter_ns(), system.clock()
    system.sleep(40)
    inner, outer = system.clock() - inner, time.perf_counter_ns() - outer
    assert 20_000_000 < inner < outer * 1.01


def test_living_threads_have_identities_and_records_of_their_own(pool):
    identity, together = njit(lambda: thread_identity()), threading.Barrier(8)

    def look(_):
        found = identity(), system.thread_record()
        together.wait()
        assert found == (identity(), system.thread_record())
        return found

    assert len({0, *np.ravel(in_threads(look, 8))}) == 1 + 2 * 8


def test_the_fast_paths_take_no_lock(any_allocator):
    assert any_allocator._heap["threads.gates_open"]


@pytest.mark.skipif(not (IS_LINUX or IS_WINDOWS), reason="nballoc reads no Mach-O headers")
def test_a_librarys_data_is_writable_and_its_code_is_not():
    code = _nrt_python.c_helpers["MemInfo_release"]
    parts = list(system.writable_parts(code))
    assert any(id(_nrt_python._MemInfo) in part for part in parts)
    assert not any(code in part for part in parts)


@njit
def mark_the_ends(allocator, nbytes):
    array = allocator.empty(nbytes, np.uint8)
    array[0], array[-1] = 1, 2
    return array


@pytest.mark.slow
@pytest.mark.parametrize("nbytes", [2 * GIB + 1, 4 * GIB + 1])
def test_sizes_past_32_bits(any_allocator, nbytes):
    first, second = any_allocator.zeros(nbytes, np.uint8), mark_the_ends(any_allocator, nbytes)
    assert (first.size, first[0], first[-1]) == (nbytes, 0, 0)
    assert (second.size, second[0], second[-1]) == (nbytes, 1, 2)
    assert abs(first.ctypes.data - second.ctypes.data) >= nbytes
    assert any_allocator.stats().used_bytes >= 2 * nbytes


@pytest.mark.slow
def test_sizes_past_32_bits_in_unchanged_code(pool):
    nbytes, empty = 4 * GIB + 1, njit(lambda n: np.empty(n, np.uint8))
    empty(1)
    with nballoc.use(pool), nballoc.record(pool) as recording, nballoc.profile() as profile:
        arrays = [np.zeros(nbytes, np.uint8), empty(nbytes)]
    for array in arrays:
        array[-1] = 1
        assert pool.owns(array)
    assert recording.lifetimes.size.tolist().count(nbytes) == 2
    assert profile.peak_bytes == 2 * nbytes


@pytest.mark.slow
def test_the_process_ends_although_a_lost_thread_holds_the_lock():
    code = """
        import threading, numba, nballoc
        from nballoc.kernels import spin_lock, tables

        @numba.njit(nogil=True)
        def hold(address):
            spin_lock.acquire(tables.heap_at(address).lock)

        pool = nballoc.Pool()
        pool.empty(1)
        nballoc.compiler.language.llvm.immortal(pool)
        (thread := threading.Thread(target=hold, args=[pool._address])).start()
        thread.join()
        print("ending")
    """
    assert run_script(code) == "ending\n"
