"""A native NumPy allocation handler (NEP 49).

NumPy frees by address, and the size that it passes is unreliable. The heap's directory has the
row of each array, so there is no header in front of the data for an underrun to damage.
"""

import ctypes
from typing import Any

from numba import types

from nballoc import system
from nballoc.compiler import numpy_handler
from nballoc.compiler.addresses import address_of, call_pointer, move_bytes, words_at
from nballoc.compiler.atomics import atomic_load
from nballoc.compiler.decorators import kernel, link, routine
from nballoc.compiler.intrinsics import below, likely, unlikely
from nballoc.compiler.llvm import c_function, immortal
from nballoc.compiler.objects import drop_reference
from nballoc.hooks.observer import observer, tell
from nballoc.hooks.targets import (
    NUMPY,
    TARGET,
    Target,
    TargetRecord,
    in_effect,
    must_fail,
    outcome,
    target_at,
)
from nballoc.kernels.alloc.allocate import BY_ADDRESS, allocate
from nballoc.kernels.alloc.deallocate import deallocate
from nballoc.kernels.alloc.references import allocate_zeroed
from nballoc.kernels.alloc.resizing import resize
from nballoc.kernels.alloc.slabs import bytes_of, handle_at, start_of
from nballoc.kernels.alloc.watchers import meter
from nballoc.kernels.heap.directory import STRETCH, enter_row, find_row, forget_row
from nballoc.kernels.tables import ARRAY, SECTION, Heap, Row, heap_at, process, row_of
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
def _count(heap: Heap, address: int, handle: int, nbytes: int) -> None:
    tell(observer().numpy_made, address, nbytes)
    if unlikely(heap.is_metered != 0):
        meter(heap, bytes_of(heap, handle))


@kernel
def _uncount(heap: Heap, address: int, nbytes: int) -> None:
    tell(observer().gone, address, 0)
    if unlikely(heap.is_metered != 0):
        meter(heap, -nbytes)


@kernel
def _publish(heap: Heap, handle: int, nbytes: int) -> int:
    """The address of a new array, entered in the directory; or 0 if there is no array."""
    if unlikely(handle == 0):
        return 0
    offset = start_of(heap, handle)
    if unlikely(not enter_row(heap, offset, nbytes, row_of(handle))):
        deallocate(heap, handle)
        return 0
    _count(heap, heap.base + offset, handle, nbytes)
    return heap.base + offset


@kernel
def _handle_of(heap: Heap, address: int) -> int:
    return handle_at(heap, find_row(heap, address - heap.base), address - heap.base)


@kernel
def _retract(heap: Heap, address: int) -> None:
    handle = _handle_of(heap, address)
    forget_row(heap, address - heap.base)
    _uncount(heap, address, bytes_of(heap, handle))
    deallocate(heap, handle)


@routine
def _heap_holding(address: int) -> int:
    """The heap of an array, or 0 for the system's. One heap's device may be another's array."""
    found, least, each = 0, INT64_MAX, atomic_load(process(), "heaps")
    while each != 0:
        heap = heap_at(each)
        rank = 2 * heap.size + (heap.page_map != 0)
        if heap.directory and below(address - heap.base, heap.size) and rank < least:
            found, least = each, rank
        each = heap.next_heap
    return found


@kernel
def _owner(target: TargetRecord, address: int) -> int:
    heap = heap_at(target.heap)
    is_own = target.has_strays == 0 and below(address - heap.base, heap.size)
    return target.heap if likely(is_own) else _heap_holding(address)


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
            handle, _ = allocate(heap, target.serial, nbytes, use)
        array = _publish(heap, handle, nbytes)
        return array if likely(array != 0) else _fall_back(own, target, nbytes, function)
    return _from_numpy(own, nbytes, function)


@routine
def _malloc(target: TargetRecord, nbytes: int) -> int:
    if unlikely(not (target.serves & NUMPY) or nbytes == 0):
        return _take(target, nbytes, False, _MALLOC)
    heap = heap_at(target.heap)
    handle, _ = allocate(heap, target.serial, nbytes, _USE | target.flags)
    array = _publish(heap, handle, nbytes)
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
        _retract(heap_at(heap), address)
    else:
        _ask_numpy(target, _FREE, address, nbytes)


@kernel
def _list_as_small(heap: Heap, offset: int, row: Row) -> bool:
    """Before a large array shrinks, since another could then start in the same stretch."""
    if not enter_row(heap, offset, 0, row):
        return False
    forget_row(heap, offset)
    return True


@kernel
def _resize_in_place(own: TargetRecord, heap: Heap, address: int, nbytes: int) -> bool:
    serving, handle = in_effect(address_of(own), NUMPY), _handle_of(heap, address)
    offset, before = address - heap.base, bytes_of(heap, handle)
    if serving == 0 or target_at(serving).heap != address_of(heap):
        return False
    if handle < 0:
        is_resized = nbytes <= before
    elif nbytes < STRETCH <= before and not _list_as_small(heap, offset, row_of(handle)):
        is_resized = False
    else:
        is_resized = resize(heap, target_at(serving).serial, row_of(handle), nbytes) != 0
    if not is_resized:
        return False
    _uncount(heap, address, before)
    _count(heap, address, handle, nbytes)
    return True


@kernel
def _move_out(heap: Heap, target: int, source: int, nbytes: int) -> None:
    """A large array gives its pages up as it is copied, so that it is never resident twice."""
    while nbytes > 0:
        step = min(nbytes, SECTION - (source & (SECTION - 1)))
        move_bytes(target, source, step)
        if step == SECTION and heap.adaptive:
            system.discard(source, step)
        target, source, nbytes = target + step, source + step, nbytes - step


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
    if _resize_in_place(target, heap, address, nbytes):
        return address
    moved = _take(target, nbytes, False, _REALLOC)
    if moved != 0:
        _move_out(heap, moved, address, min(nbytes, bytes_of(heap, _handle_of(heap, address))))
        _retract(heap, address)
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
    default = numpy_handler.capsule_pointer(
        numpy_handler.variable_and_default()[1], numpy_handler.CAPSULE_NAME
    )
    record.fallback = default + TARGET.fields["context"][1]  # type: ignore[index]
    record.name, record.version, record.context = b"nballoc", 1, target.address
    for name, function in _HANDLER.items():
        setattr(record, name, function.link())
    capsule = numpy_handler.new_capsule(target.address, _NAME, _on_capsule_death.link())
    numpy_handler.set_capsule_context(capsule, immortal(target))
    return capsule
