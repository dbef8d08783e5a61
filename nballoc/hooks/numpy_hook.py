"""A native NumPy allocation handler (NEP 49).

NumPy frees by address, and the size that it passes is unreliable. The heap's address map has
the row of each array, so there is no header in front of the data for an underrun to damage.
"""

import ctypes
import weakref
from typing import Any

import numpy as np
from numba import types

from nballoc.compiler import numpy_handler
from nballoc.compiler.addresses import array_at, call_pointer, move_bytes, words_at
from nballoc.compiler.decorators import kernel, link, routine
from nballoc.compiler.intrinsics import below, likely
from nballoc.compiler.llvm import c_function, immortal
from nballoc.compiler.numpy_handler import unhooked
from nballoc.hooks.observer import observer, tell
from nballoc.hooks.targets import TARGET, Hook, Target, must_fail, target_at
from nballoc.kernels.alloc.allocate import allocate
from nballoc.kernels.alloc.deallocate import deallocate
from nballoc.kernels.alloc.references import allocate_zeroed
from nballoc.kernels.alloc.resizing import resize
from nballoc.kernels.tables import ARRAY, ROW_BYTES, Heap, Row, block_at, handle_of, heap_at, row_of
from nballoc.system import mapping
from nballoc.units import INT64_MAX

_MALLOC, _CALLOC, _REALLOC, _FREE = range(1, 5)  # words of a PyDataMem_Allocator
_rows_at = array_at(np.dtype(np.uint32))
_NAME = immortal(ctypes.create_string_buffer(numpy_handler.CAPSULE_NAME))
_capsule_name = c_function("PyCapsule_GetName", types.int64, types.int64)
_capsule_pointer = c_function("PyCapsule_GetPointer", types.int64, types.int64, types.int64)
_capsules: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()  # by allocator


@kernel
def _ask_numpy(target: Target, function: int, first: int, second: int) -> int:
    fallback = words_at(target.fallback, _FREE + 1)
    return call_pointer(fallback[function], fallback[0], first, second)


@kernel
def _publish(heap: Heap, handle: int) -> int:
    """The address of a new block, entered in the address map."""
    offset = block_at(heap, row_of(handle)).offset
    _rows_at(heap.address_map, heap.limit)[offset >> heap.shift] = row_of(handle)
    tell(observer().numpy_made, heap.base + offset, block_at(heap, row_of(handle)).nbytes)
    return heap.base + offset


@kernel
def _row_at(heap: Heap, address: int) -> Row:
    return _rows_at(heap.address_map, heap.limit)[(address - heap.base) >> heap.shift]


@routine
def _malloc(target: Target, nbytes: int) -> int:
    heap = heap_at(target.heap)
    handle, _ = allocate(heap, target.serial, nbytes + (nbytes == 0), ARRAY | target.flags)
    if likely(handle != 0):
        return _publish(heap, handle)
    return 0 if must_fail(target) else _ask_numpy(target, _MALLOC, nbytes, 0)


@routine
def _calloc(target: Target, count: int, itemsize: int) -> int:
    if (count | itemsize) < 0 or (itemsize > 1 and count > INT64_MAX // itemsize):
        return 0
    heap = heap_at(target.heap)
    handle = allocate_zeroed(heap, target.serial, max(count * itemsize, 1), ARRAY | target.flags)
    if likely(handle != 0):
        return _publish(heap, handle)
    return 0 if must_fail(target) else _ask_numpy(target, _CALLOC, count, itemsize)


@routine
def _free(target: Target, address: int, nbytes: int) -> None:
    if likely(below(address - target.base, target.span)):
        heap = heap_at(target.heap)
        tell(observer().gone, address, 0)
        deallocate(heap, handle_of(heap, _row_at(heap, address)))
    else:
        _ask_numpy(target, _FREE, address, nbytes)


@routine
def _realloc(target: Target, address: int, nbytes: int) -> int:
    """May run without the GIL. If it fails, the old block stays valid."""
    if address != 0 and not below(address - target.base, target.span):
        return _ask_numpy(target, _REALLOC, address, nbytes)
    heap, nbytes = heap_at(target.heap), nbytes + (nbytes == 0)
    if address != 0 and resize(heap, target.serial, _row_at(heap, address), nbytes):
        tell(observer().gone, address, 0)
        tell(observer().numpy_made, address, nbytes)
        return address
    handle, _ = allocate(heap, target.serial, nbytes, ARRAY | target.flags)
    if handle != 0:
        moved = _publish(heap, handle)
    else:  # NumPy's own `malloc` needs the GIL, and its `realloc` does not
        moved = 0 if must_fail(target) else _ask_numpy(target, _REALLOC, 0, nbytes)
    if moved != 0 and address != 0:
        move_bytes(moved, address, min(nbytes, block_at(heap, _row_at(heap, address)).nbytes))
        _free(target, address, 0)
    return moved


@routine
def _on_capsule_death(capsule: int) -> None:
    target_at(_capsule_pointer(capsule, _capsule_name(capsule))).has_capsule = 0


_HANDLER = {"malloc": _malloc, "calloc": _calloc, "realloc": _realloc, "free": _free}


def prepare() -> None:
    link(*_HANDLER.values(), _on_capsule_death)


@unhooked
def capsule_for(hook: Hook) -> Any:
    """The handler that serves NumPy from this allocator. For callers that hold one lock."""
    allocator, target = hook
    if allocator not in _capsules:
        map_bytes = (allocator.limit // allocator.alignment + 1) * ROW_BYTES
        allocator._heap["address_map"] = mapping.zeroed(map_bytes)
        default = numpy_handler.capsule_pointer(
            numpy_handler.variable_and_default()[1], numpy_handler.CAPSULE_NAME
        )
        target["fallback"] = default + TARGET.fields["context"][1]  # type: ignore[index]
        target["name"], target["version"], target["context"] = b"nballoc", 1, hook.address
        for name, function in _HANDLER.items():
            target[name] = function.link()
        target["has_capsule"] = 1
        _capsules[allocator] = numpy_handler.new_capsule(
            hook.address, _NAME, _on_capsule_death.link()
        )
    return _capsules[allocator]
