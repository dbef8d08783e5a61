"""Serve the arrays of compiled functions. Switching is for callers that hold one lock."""

import ctypes
import warnings
from typing import Annotated

import numpy as np

from nballoc import system
from nballoc.compiler import trampoline
from nballoc.compiler.addresses import address_of, call_pointer
from nballoc.compiler.assumptions import Assumption, require
from nballoc.compiler.decorators import routine
from nballoc.compiler.intrinsics import likely
from nballoc.compiler.llvm import immortal
from nballoc.compiler.trampoline import SWITCH, switch
from nballoc.hooks.early_code import reach_early_code
from nballoc.hooks.targets import must_fail, numba_target, target_at
from nballoc.kernels.alloc.allocate import TENTATIVE
from nballoc.kernels.alloc.references import new_array
from nballoc.kernels.tables import FAILURE, heap_at, meminfo_from, view

Alignment = Annotated[int, np.dtype(np.uint32)]
_interceptor = 0
_ALLOCATOR_OFFSET = 8 * trampoline.MALLOC


@routine
def _allocate(nbytes: int, alignment: Alignment) -> int:
    address = numba_target()
    if likely(address != 0):
        target = target_at(address)
        meminfo = new_array(heap_at(target.heap), target.serial, nbytes, target.flags & TENTATIVE)
        if likely(meminfo != 0) or must_fail(target):
            return meminfo
    return call_pointer(switch().original, nbytes, alignment, 0)


@routine
def _allocate_and_count(nbytes: int, alignment: Alignment) -> int:
    """Numba counts every free in its statistics, so it has to count the allocation too."""
    meminfo = _allocate(nbytes, alignment)
    if meminfo != 0 and meminfo_from(meminfo).allocator != 0:
        call_pointer(switch().count, 0, 1, address_of(switch()) + _ALLOCATOR_OFFSET)
    return meminfo


@routine
def _scratch(nbytes: int, opaque: int) -> int:
    return opaque


def prepare() -> None:
    require(
        Assumption.REDIRECTION,
        advice="Pass numba=False to serve NumPy alone; explicit allocators work as ever.",
    )
    _allocate.link()
    if not reach_early_code():
        message = "nballoc cannot serve the functions that were compiled before it was imported"
        warnings.warn(message, RuntimeWarning, stacklevel=5)
    if not SWITCH[trampoline.OPAQUE]:
        SWITCH[trampoline.OPAQUE] = ctypes.addressof(immortal(ctypes.create_string_buffer(128)))
        trampoline.after_statistics_start(_aim)


def _aim() -> None:
    if not SWITCH[trampoline.TARGET]:
        destination = SWITCH[trampoline.ORIGINAL]
    elif trampoline.statistics_are_on():
        SWITCH[trampoline.MALLOC] = _scratch.link()
        destination = _allocate_and_count.link()
    else:
        destination = _allocate.link()
    SWITCH[trampoline.SERVER] = destination
    SWITCH[trampoline.DESTINATION] = _interceptor or destination


def intercept(function: int) -> None:
    """Put a routine in front of whatever serves Numba; 0 is none."""
    global _interceptor
    _interceptor = function
    _aim()


def switch_to(*, everyone: int, this_thread: int, contested: bool) -> None:
    """Set the targets, by address; 0 is none."""
    view(system.thread_record(), FAILURE)["target"].data[0] = this_thread  # allocates nothing
    SWITCH[trampoline.CONTESTED], SWITCH[trampoline.TARGET] = contested, everyone
    _aim()
