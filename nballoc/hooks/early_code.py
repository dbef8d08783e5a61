"""Serve the compiled functions that were loaded before nballoc was imported.

They bypass the trampoline, so this stands in for the `malloc` and `free` of Numba's runtime. A
request is an array's if it comes from the one place where the runtime allocates arrays. Its block
starts with a header, which leaves the address that Numba sees 8 bytes past a multiple of 16.
`malloc` gives such an address only for a few bytes, if ever, and the header tells those apart.

Objects are not served. A profile is told of them, and they too are known by where they come from.
"""

import functools
from contextlib import suppress

import numpy as np

from nballoc import system
from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.language.addresses import call_pointer, global_record, words_at
from nballoc.compiler.language.intrinsics import SCRAMBLE
from nballoc.compiler.patches import set_runtime_function
from nballoc.compiler.runtime import memory_system, trampoline
from nballoc.compiler.runtime.memory_system import (
    FREE,
    MALLOC,
    MEMINFO_BYTES,
    OVERHEAD,
    OWN_FUNCTIONS,
    return_address,
)
from nballoc.compiler.runtime.trampoline import switch
from nballoc.hooks.numba_targets import numba_target
from nballoc.hooks.observer import observer, tell
from nballoc.hooks.targets import must_fail, outcome, target_at
from nballoc.kernels.alloc.allocate import SMALL_PAGES, allocate
from nballoc.kernels.alloc.deallocate import deallocate
from nballoc.kernels.alloc.watchers import meter, trace, untrace
from nballoc.kernels.tables import ARRAY, block_at, heap_at, row_of
from nballoc.units import INT64_MAX

_HEADER = 24  # the heap, the handle, and a word that is made from the address
_OBJECT_CALLERS = ["string_caller", "instance_caller", "list_caller"]
_FIELDS = ("malloc", "free", "array_caller", *_OBJECT_CALLERS, "last_caller", "last_request")
_STATE, _state = global_record("nballoc.early", np.dtype([(name, "i8") for name in _FIELDS]))


@routine
def _probe(nbytes: int) -> int:
    if nbytes != MEMINFO_BYTES:
        _state().last_caller, _state().last_request = return_address(), nbytes
    return call_pointer(_state().malloc, nbytes, 0, 0)


@routine
def _from_target(nbytes: int) -> int:
    address = numba_target()
    if address == 0:
        return call_pointer(_state().malloc, nbytes, 0, 0)
    target = target_at(address)
    heap = heap_at(target.heap)
    handle = allocate(heap, target.serial, nbytes + _HEADER, ARRAY | SMALL_PAGES | target.flags)
    if handle == 0:
        return outcome(0 if must_fail(target) else call_pointer(_state().malloc, nbytes, 0, 0))
    start = heap.base + block_at(heap, row_of(handle)).offset
    header = words_at(start, 3)
    header[0], header[1], header[2] = target.heap, handle, (start + _HEADER) ^ SCRAMBLE
    if heap.is_metered:
        meter(heap, nbytes - OVERHEAD)
    if switch().tracing:
        trace(start + _HEADER, nbytes)
    return start + _HEADER


@kernel
def _makes_objects(caller: int) -> bool:
    return caller in (_state().string_caller, _state().instance_caller, _state().list_caller)


@routine
def _malloc(nbytes: int) -> int:
    if return_address() != _state().array_caller or not 0 <= nbytes <= INT64_MAX - _HEADER:
        if observer().object_made != 0 and _makes_objects(return_address()):
            tell(observer().object_made, 0, 0)
        return call_pointer(_state().malloc, nbytes, 0, 0)
    address = _from_target(nbytes)
    if address != 0:
        tell(observer().numba_made, address, nbytes - OVERHEAD)
    return address


@routine
def _free(address: int) -> None:
    tell(observer().gone, address, 0)
    if address % 16 == 8 and words_at(address - 8, 1)[0] == (address ^ SCRAMBLE):
        header = words_at(address - _HEADER, 3)
        heap, handle, header[2] = heap_at(header[0]), header[1], 0
        if heap.is_metered:
            meter(heap, _HEADER + OVERHEAD - block_at(heap, row_of(handle)).nbytes)
        if switch().tracing:
            untrace(address)
        deallocate(heap, handle)
    else:
        call_pointer(_state().free, address, 0, 0)


@functools.cache
def reach_early_code() -> bool:
    """Returns whether all compiled code is now within reach. For callers that hold one lock."""
    if not trampoline.HAS_EARLY_CODE:
        return True
    with suppress(LookupError, OSError):
        table = memory_system.find_table(system.writable_parts)
        _STATE["malloc"], _STATE["free"] = OWN_FUNCTIONS[MALLOC], OWN_FUNCTIONS[FREE]
        probe, malloc, free = _probe.link(), _malloc.link(), _free.link()
        system.barrier()  # the runtime's loads of these pointers do not acquire
        try:
            set_runtime_function(table, MALLOC, probe)
            of_arrays, of_bytes, *of_objects = _callers()
        finally:
            set_runtime_function(table, MALLOC, OWN_FUNCTIONS[MALLOC])
        if of_arrays not in (of_bytes, *of_objects):
            _STATE["array_caller"] = of_arrays
            if of_bytes not in of_objects:
                _STATE[_OBJECT_CALLERS] = tuple(of_objects)
            set_runtime_function(table, FREE, free)
            system.barrier()
            set_runtime_function(table, MALLOC, malloc)
            return True
    return False


def misses_objects() -> bool:
    """After `reach_early_code`: whether some compiled code makes its objects out of sight."""
    return trampoline.HAS_EARLY_CODE and not _STATE["list_caller"].item()


def _callers() -> list[int]:
    """Where the runtime calls `malloc` from, for each request of the probe."""
    for _ in range(1000):  # another thread may allocate in between
        requests = memory_system.probe(trampoline.SWITCH[trampoline.ORIGINAL])
        found = [(nbytes, *_STATE.item()[-2:]) for nbytes in requests]
        if all(nbytes == request for nbytes, _, request in found):
            return [caller for _, caller, _ in found]
    raise LookupError("Numba's runtime asks for other sizes")
