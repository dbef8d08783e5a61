"""How compiled code reaches the heap of an allocator or piece, and raises its failures."""

from typing import Any

from nballoc.allocators.failures import CompiledFailure
from nballoc.compiler.language.intrinsics import unlikely
from nballoc.jit.overloading import helper
from nballoc.kernels.failures import IS_CLOSED, before_raise, fail
from nballoc.kernels.tables import heap_at


@helper
def heap_of(owner: Any) -> Any:
    """The heap, open or not. Numba zeroes a variable or field that nothing was assigned to."""
    if unlikely(owner._heap == 0):
        raise ValueError("this allocator or piece is used before it was assigned")
    return heap_at(owner._heap)


@helper
def open_heap(owner: Any) -> Any:
    heap = heap_of(owner)
    if unlikely(heap.serial != owner._serial):
        refuse(owner, IS_CLOSED, 0, 0)
    return heap


@helper
def raise_failure(owner: Any) -> None:
    """Raise the failure that a kernel has just noted."""
    before_raise(heap_of(owner), owner._serial)
    raise CompiledFailure


@helper
def refuse(owner: Any, cause: int, first: int, second: int) -> None:
    fail(cause, first, second)
    raise_failure(owner)
