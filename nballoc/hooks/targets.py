"""A target: the record through which the hooks reach the allocator of one block or `install`.

Contexts, arrays and threads may refer to a target long after its block has ended, and nothing can
reach them all. So a block ends by one store into its target. A request that arrives at such a
target goes on to the block around it, and at last to the installed one or the system.

Compiled code may read a record at any time, so records are reused but never freed.
"""

import ctypes
import weakref
from typing import Annotated, Any

import numpy as np

from nballoc import system
from nballoc.allocators.arena import Arena
from nballoc.allocators.piece_allocator import PieceAllocator
from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.language.addresses import record_at
from nballoc.compiler.language.llvm import immortal
from nballoc.compiler.runtime.trampoline import switch
from nballoc.kernels.alloc.allocate import TENTATIVE
from nballoc.kernels.failures import before_raise
from nballoc.kernels.tables import failure_at, heap_at
from nballoc.units import require_type

NUMPY, NUMBA = 1, 2
_LEAST_ALIGNMENT = 16

_FIELDS = [
    *("context", "malloc", "calloc", "realloc", "free"),  # NumPy's PyDataMem_Allocator
    "serves",  # NUMPY | NUMBA, and 0 once the block has ended
    "heap",
    "serial",
    "flags",  # TENTATIVE where the user set no cap
    "outer",  # the target of the block around this one, or 0
    "fallback",  # NumPy's own PyDataMem_Allocator
    "has_strays",  # some of its NumPy arrays are in another target's heap
    "has_guessed",  # it has served compiled code whose task could not be told
]
TARGET = np.dtype(
    [("name", "S127"), ("version", np.uint8), *((name, np.int64) for name in _FIELDS)], align=True
)
TargetRecord = Annotated[Any, TARGET]
target_at = record_at(TARGET)


class _Record(ctypes.Structure):
    """Python's way to a TARGET. Unlike NumPy's, it makes no array that a hook would serve."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        *((name, ctypes.c_int64) for name in _FIELDS),
    )


class _Lease(weakref.ref["Target"]):
    __slots__ = ("record",)
    record: _Record


_leases: dict[int, _Lease] = {}  # by the address of the record
_expired: list[_Lease] = []


class Target:
    """Owns a record. Whatever holds the record's address keeps this object alive."""

    __slots__ = ("__weakref__", "address", "outer", "record")

    def __init__(self, allocator: PieceAllocator, serves: int) -> None:
        try:
            record = _expired.pop().record
        except IndexError:
            record = immortal(_Record())
        self.record, self.address = record, ctypes.addressof(record)
        lease = _leases[self.address] = _Lease(self, _expired.append)
        lease.record = record
        self.nest_in(None)
        record.heap, record.serial = allocator._address, allocator._serial
        record.flags = 0 if allocator._is_capped else TENTATIVE
        record.has_strays = record.has_guessed = 0
        record.serves = serves
        system.order_accesses.call()  # before any other thread can find the record

    def nest_in(self, outer: "Target | None") -> None:
        """Passes over the targets that have ended, so that chains stay short."""
        while outer is not None and not outer.record.serves:
            outer = outer.outer
        self.record.outer = outer.address if outer else 0
        self.outer: Target | None = outer

    def end(self) -> None:
        self.record.serves = 0
        self.nest_in(self.outer)


@kernel
def innermost(address: int, library: int) -> int:
    """The first target from this one outwards that serves the library, or 0."""
    while address != 0 and not (target_at(address).serves & library):
        address = target_at(address).outer
    return address


@routine
def in_effect(address: int, library: int) -> int:
    """The target that serves in this one's place, or 0 for the system."""
    return innermost(address, library) or innermost(switch().installed, library)


@kernel
def must_fail(target: TargetRecord) -> bool:
    """After a request has failed: whether to pass that on, rather than ask the system."""
    heap = heap_at(target.heap)
    if heap.serial != target.serial or ((target.flags & TENTATIVE) and heap.growth.is_allowed):
        return False
    before_raise(heap, target.serial)
    return True


@kernel
def outcome(address: int) -> int:
    """Passes on the answer to a request that the allocator failed, and notes a refusal."""
    failure_at(system.thread_record()).refused = address == 0
    return address


def refuse_unfit(allocator: Any) -> None:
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
