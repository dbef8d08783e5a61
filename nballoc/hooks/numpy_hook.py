"""A native NumPy allocation handler (NEP 49)."""

import ctypes
from typing import Any

from numba import types

from nballoc.compiler.building.linking import link
from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.language.addresses import address_of, call_pointer, words_at
from nballoc.compiler.language.intrinsics import below, likely, unlikely
from nballoc.compiler.language.llvm import c_function, immortal
from nballoc.compiler.runtime import numpy_handler
from nballoc.compiler.runtime.objects import drop_reference
from nballoc.hooks.by_address import heap_holding, move_out, publish, resize_in_place, retract
from nballoc.hooks.targets import (
    NUMPY,
    Target,
    TargetRecord,
    in_effect,
    must_fail,
    outcome,
    target_at,
)
from nballoc.kernels.alloc.allocate import BY_ADDRESS, allocate
from nballoc.kernels.alloc.references import allocate_zeroed
from nballoc.kernels.tables import ARRAY, heap_at
from nballoc.units import INT64_MAX

_MALLOC, _CALLOC, _REALLOC, _FREE = range(1, 5)  # words of a PyDataMem_Allocator
_USE = ARRAY | BY_ADDRESS
_NAME = immortal(ctypes.create_string_buffer(numpy_handler.CAPSULE_NAME))
_capsule_context = c_function("PyCapsule_GetContext", types.int64, types.int64)


@kernel
def _ask_numpy(target: TargetRecord, function: int, first: int, second: int) -> int:
    fallback = words_at(target.fallback, _FREE + 1)
    return call_pointer(fallback[function], fallback[0], first, second)


@kernel
def _from_numpy(target: TargetRecord, nbytes: int, function: int) -> int:
    if function == _REALLOC:
        return _ask_numpy(target, _REALLOC, 0, nbytes)
    return _ask_numpy(target, function, nbytes, 1)


@routine
def _fall_back(own: TargetRecord, target: TargetRecord, nbytes: int, function: int) -> int:
    return outcome(0 if must_fail(target) else _from_numpy(own, nbytes, function))


@kernel
def _owner(target: TargetRecord, address: int) -> int:
    heap = heap_at(target.heap)
    is_own = target.has_strays == 0 and below(address - heap.base, heap.size)
    return target.heap if likely(is_own) else heap_holding(address)


@routine
def _take(own: TargetRecord, nbytes: int, is_zeroed: int, function: int) -> int:
    """Every case of a new array. NumPy's `function` steps in where no allocator serves."""
    address = in_effect(address_of(own), NUMPY)
    if address != 0:
        target, nbytes = target_at(address), nbytes + (nbytes == 0)
        heap, use = heap_at(target.heap), _USE | target.flags
        if address != address_of(own):
            own.has_strays = 1
        if is_zeroed:
            handle = allocate_zeroed(heap, target.serial, nbytes, use)
        else:
            handle = allocate(heap, target.serial, nbytes, use)
        array = publish(heap, handle, nbytes)
        return array if likely(array != 0) else _fall_back(own, target, nbytes, function)
    return _from_numpy(own, nbytes, function)


@routine
def _malloc(target: TargetRecord, nbytes: int) -> int:
    if unlikely(not (target.serves & NUMPY) or nbytes == 0):
        return _take(target, nbytes, False, _MALLOC)
    heap = heap_at(target.heap)
    handle = allocate(heap, target.serial, nbytes, _USE | target.flags)
    array = publish(heap, handle, nbytes)
    return array if likely(array != 0) else _fall_back(target, target, nbytes, _MALLOC)


@routine
def _calloc(target: TargetRecord, count: int, itemsize: int) -> int:
    if (count | itemsize) < 0 or (itemsize > 1 and count > INT64_MAX // itemsize):
        return 0
    return _take(target, count * itemsize, True, _CALLOC)


@routine
def _free(target: TargetRecord, address: int, nbytes: int) -> None:
    heap = _owner(target, address)
    if likely(heap != 0):
        retract(heap_at(heap), address)
    else:
        _ask_numpy(target, _FREE, address, nbytes)


@routine
def _realloc(target: TargetRecord, address: int, nbytes: int) -> int:
    """May run without the GIL, which NumPy's own `malloc` needs and its `realloc` does not.

    If it fails, the old array stays valid.
    """
    if address == 0:
        return _take(target, nbytes, False, _REALLOC)
    owner = _owner(target, address)
    if owner == 0:
        return _ask_numpy(target, _REALLOC, address, nbytes)
    heap, nbytes = heap_at(owner), nbytes + (nbytes == 0)
    serving = in_effect(address_of(target), NUMPY)
    is_served = serving != 0 and target_at(serving).heap == owner
    if is_served and resize_in_place(heap, target_at(serving).serial, address, nbytes):
        return address
    moved = _take(target, nbytes, False, _REALLOC)
    if moved != 0:
        move_out(heap, address, moved, nbytes)
    return moved


@routine
def _on_capsule_death(capsule: int) -> None:
    drop_reference(_capsule_context(capsule))


_HANDLER = {"malloc": _malloc, "calloc": _calloc, "realloc": _realloc, "free": _free}


def prepare() -> None:
    link(*_HANDLER.values(), _on_capsule_death)


def capsule_for(target: Target) -> Any:
    """The handler that serves NumPy through this target, and keeps it alive."""
    record = target.record
    record.fallback = numpy_handler.default_allocator()
    record.name, record.version, record.context = b"nballoc", 1, target.address
    for name, function in _HANDLER.items():
        setattr(record, name, function.link())
    capsule = numpy_handler.new_capsule(target.address, _NAME, _on_capsule_death.link())
    numpy_handler.set_capsule_context(capsule, immortal(target))
    return capsule
