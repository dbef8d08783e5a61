"""A target: the record through which both hooks reach one allocator.

Compiled code may refer to it at any time, so it is never freed. It serves another allocator
once its own is gone, and no array or context holds its capsule any more.
"""

import ctypes
import weakref
from typing import Annotated, Any, NamedTuple

import numpy as np

from nballoc import system
from nballoc.allocators.arena import Arena
from nballoc.allocators.pieces import PieceAllocator
from nballoc.compiler.addresses import record_at
from nballoc.compiler.atomics import atomic_load
from nballoc.compiler.decorators import kernel
from nballoc.compiler.intrinsics import unlikely
from nballoc.compiler.llvm import immortal
from nballoc.compiler.numpy_handler import unhooked
from nballoc.compiler.trampoline import switch
from nballoc.kernels.alloc.allocate import TENTATIVE
from nballoc.kernels.failures import before_raise
from nballoc.kernels.tables import failure_at, heap_at
from nballoc.units import require_type

_LEAST_ALIGNMENT = 16

_FIELDS = [
    # NumPy's PyDataMem_Allocator
    *("context", "malloc", "calloc", "realloc", "free"),
    *("heap", "serial", "base"),
    "span",  # the addresses that are the allocator's; 0 once they have been unmapped
    "flags",  # TENTATIVE where the user set no cap
    "has_capsule",
    "fallback",  # NumPy's own PyDataMem_Allocator
]
TARGET = np.dtype(
    [("name", "S127"), ("version", np.uint8), *((name, np.int64) for name in _FIELDS)], align=True
)
Target = Annotated[Any, TARGET]
target_at = record_at(TARGET)


class Hook(NamedTuple):
    allocator: PieceAllocator
    target: Any  # an array of one TARGET

    @property
    def address(self) -> int:
        return ctypes.addressof(ctypes.c_char.from_buffer(self.target))


_targets: weakref.WeakKeyDictionary[PieceAllocator, Any] = weakref.WeakKeyDictionary()
_retired: dict[int, Any] = {}  # by id


@kernel
def numba_target() -> int:
    """The address of the target that serves compiled code on this thread, or 0."""
    address = atomic_load(switch(), "target")
    if unlikely(switch().contested != 0):
        address = failure_at(system.thread_record()).target or address
    return address


@kernel
def must_fail(target: Target) -> bool:
    """After a request has failed: whether to pass that on, rather than ask the system."""
    heap = heap_at(target.heap)
    if heap.serial != target.serial or ((target.flags & TENTATIVE) and heap.may_grow):
        return False
    before_raise(heap, target.serial)
    return True


def _refuse_unfit(allocator: Any) -> None:
    if isinstance(allocator, Arena):
        raise TypeError(
            "an Arena cannot serve unchanged code: it frees by mark, not array by array; use a Pool"
        )
    if isinstance(allocator, type):
        raise TypeError(
            f"expected a Pool or an Allocator, not a class: write {allocator.__name__}()"
        )
    if isinstance(allocator, str | int):
        raise TypeError(
            f"expected a Pool or an Allocator, not {allocator!r}: "
            "a cap is given as `limit=...`, and a name as `get_allocator(name)`"
        )
    require_type(allocator, PieceAllocator, "expected a Pool or an Allocator")
    allocator._require_open()
    if not allocator._heap["has_bytes"]:
        raise TypeError("an allocator of device memory cannot serve NumPy or Numba host arrays")
    if allocator.alignment < _LEAST_ALIGNMENT:
        raise ValueError(
            f"arrays need an alignment of at least {_LEAST_ALIGNMENT}, "
            f"and this allocator's is {allocator.alignment}"
        )


def _blank_target() -> Any:
    for key, target in _retired.copy().items():
        if not target["has_capsule"][0] and _retired.pop(key, None) is not None:
            return target
    return immortal(np.zeros(1, TARGET))


@unhooked
def hook_for(allocator: Any) -> Hook:
    _refuse_unfit(allocator)
    if allocator not in _targets:
        target = _blank_target()
        target["heap"], target["serial"] = allocator._address, allocator._serial
        target["base"], target["span"] = allocator._base, allocator.limit
        target["flags"] = 0 if allocator._is_capped else TENTATIVE
        allocator._storage.spans.append(memoryview(target["span"]))
        weakref.finalize(allocator._storage, _retired.setdefault, id(target), target).atexit = False
        _targets.setdefault(allocator, target)
    return Hook(allocator, _targets[allocator])
