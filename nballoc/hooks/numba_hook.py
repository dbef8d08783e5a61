"""Serve the arrays of compiled functions. Switching is for callers that hold one lock."""

import ctypes
import functools
import tracemalloc
import warnings
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np

from nballoc import system
from nballoc.compiler import patches
from nballoc.compiler.assumptions import Assumption, require
from nballoc.compiler.building.linking import link
from nballoc.compiler.decorators import routine
from nballoc.compiler.language.addresses import address_of, call_pointer
from nballoc.compiler.language.intrinsics import likely
from nballoc.compiler.language.llvm import immortal
from nballoc.compiler.language.wrapping import wrapping_add
from nballoc.compiler.runtime import trampoline
from nballoc.compiler.runtime.trampoline import SWITCH, switch
from nballoc.hooks.early_code import reach_early_code
from nballoc.hooks.numba_targets import numba_target
from nballoc.hooks.targets import TargetRecord, must_fail, outcome, target_at
from nballoc.kernels.alloc.allocate import SMALL_PAGES, TENTATIVE
from nballoc.kernels.alloc.references import TRACED, new_array
from nballoc.kernels.alloc.watchers import trace
from nballoc.kernels.tables import FAILURE, heap_at, meminfo_from, view

Alignment = Annotated[int, np.dtype(np.uint32)]
_interceptor = 0
_ALLOCATOR_OFFSET = 8 * trampoline.MALLOC


@routine
def _new_overaligned_array(target: TargetRecord, nbytes: int, alignment: int) -> int:
    """Its block has room to start the data further on."""
    flags = (target.flags & TENTATIVE) | SMALL_PAGES
    padded = max(nbytes, wrapping_add(nbytes, alignment))
    address = new_array(heap_at(target.heap), target.serial, padded, flags)
    if address != 0:
        meminfo = meminfo_from(address)
        meminfo.data, meminfo.size = meminfo.data + -meminfo.data % alignment, nbytes
    return address


@routine
def _allocate(nbytes: int, alignment: Alignment) -> int:
    address = numba_target()
    if address == 0:
        return call_pointer(switch().original, nbytes, alignment, 0)
    target = target_at(address)
    heap = heap_at(target.heap)
    if likely(alignment <= heap.mask + 1):
        meminfo = new_array(heap, target.serial, nbytes, (target.flags & TENTATIVE) | SMALL_PAGES)
    else:
        meminfo = _new_overaligned_array(target, nbytes, alignment)
    if likely(meminfo != 0):
        return meminfo
    return outcome(
        0 if must_fail(target) else call_pointer(switch().original, nbytes, alignment, 0)
    )


@routine
def _allocate_and_tell(nbytes: int, alignment: Alignment) -> int:
    """Tell those who would have seen Numba's own allocation: its statistics, and `tracemalloc`."""
    address = _allocate(nbytes, alignment)
    if address != 0 and meminfo_from(address).allocator != 0:
        if switch().counting:
            call_pointer(switch().count, 0, 1, address_of(switch()) + _ALLOCATOR_OFFSET)
        if switch().tracing:
            meminfo_from(address).watchers |= TRACED
            trace(meminfo_from(address).data, nbytes)
    return address


@routine
def _scratch(nbytes: int, opaque: int) -> int:
    return opaque


def prepare() -> None:
    require(
        Assumption.REDIRECTION,
        advice="Pass numba=False to serve NumPy alone; explicit allocators work as ever.",
    )
    link(_allocate_and_tell, _scratch)
    if not reach_early_code():
        message = "nballoc cannot serve the functions that were compiled before it was imported"
        warnings.warn(message, RuntimeWarning, stacklevel=6)
    _follow_observers()


@functools.cache
def _follow_observers() -> None:
    SWITCH[trampoline.OPAQUE] = ctypes.addressof(immortal(ctypes.create_string_buffer(128)))
    SWITCH[trampoline.MALLOC] = _scratch.link()
    patches.START_STATISTICS.wrap(_start_and_aim)
    patches.START_TRACING.wrap(_start_and_aim)


def _start_and_aim(start: Callable[..., None], *args: Any) -> None:
    start(*args)
    _aim()


def _aim() -> None:
    SWITCH[trampoline.COUNTING] = trampoline.statistics_are_on()
    SWITCH[trampoline.TRACING] = tracemalloc.is_tracing()
    if not SWITCH[trampoline.TARGET]:
        destination = SWITCH[trampoline.ORIGINAL]
    elif SWITCH[trampoline.COUNTING] or SWITCH[trampoline.TRACING]:
        destination = _allocate_and_tell.link()
    else:
        destination = _allocate.link()
    SWITCH[trampoline.SERVER] = destination
    SWITCH[trampoline.DESTINATION] = _interceptor or destination


def intercept(function: int) -> None:
    """Put a routine in front of whatever serves Numba; 0 is none."""
    global _interceptor
    _interceptor = function
    _aim()


def switch_to(*, everyone: int, this_thread: int, contested: int) -> None:
    """Set the targets, by address; 0 is none."""
    view(system.thread_record(), FAILURE)["target"].data[0] = this_thread  # allocates nothing
    system.order_accesses.call()
    SWITCH[trampoline.CONTESTED], SWITCH[trampoline.TARGET] = contested, everyone
    _aim()
