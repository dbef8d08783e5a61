"""What Numba's runtime promises holds under the hook too."""

import tracemalloc
from contextlib import ExitStack

import numpy as np
import pytest
from numba import njit, types
from numba.extending import intrinsic

from nballoc import Allocator, Pool, use
from tests.hooks.support import compiled_bytes
from tests.support import MIB


@intrinsic
def aligned_address(_, nbytes, alignment):
    def codegen(context, builder, signature, args):
        meminfo = context.nrt.meminfo_alloc_aligned(builder, *args)
        address = builder.ptrtoint(context.nrt.meminfo_data(builder, meminfo), args[0].type)
        context.nrt.decref(builder, types.MemInfoPointer(types.voidptr), meminfo)
        return address

    return types.int64(types.int64, types.uint32), codegen


@pytest.mark.parametrize("alignment", [32, 128, 4096])
def test_an_extension_gets_its_alignment(alignment):
    address_for = njit(lambda nbytes, alignment: aligned_address(nbytes, alignment))
    address_for(1, 32)
    with use(Pool()) as pool:
        kept = np.ones(1)
        assert {address_for(n, alignment) % alignment for n in range(1, 9000, 700)} == {0}
        assert (pool.stats().peak_bytes > 9000, pool.stats().used_bytes) == (True, 8 * kept.nbytes)


def test_arrays_are_aligned_to_32_bytes_in_any_allocator():
    compiled_bytes(1)
    with use(Allocator(alignment=16)) as allocator:
        arrays = [compiled_bytes(16 * each) for each in range(1, 9)]
    assert {(allocator.owns(each), each.ctypes.data % 32) for each in arrays} == {(True, 0)}


@pytest.mark.parametrize("is_started_inside", [False, True])
def test_tracemalloc_sees_the_arrays(is_started_inside):
    compiled_bytes(1)
    with ExitStack() as stack:
        steps = [lambda: tracemalloc.start(), lambda: stack.enter_context(use(Pool()))]
        for step in steps[:: -1 if is_started_inside else 1]:
            step()
        stack.callback(tracemalloc.stop)
        before = tracemalloc.get_traced_memory()[0]
        array = compiled_bytes(10 * MIB)
        during = tracemalloc.get_traced_memory()[0]
        del array
        after = tracemalloc.get_traced_memory()[0]
    assert (round((during - before) / MIB), round((after - before) / MIB)) == (10, 0)
