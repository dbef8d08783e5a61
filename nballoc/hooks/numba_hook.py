"""Serve the arrays of compiled functions. Switching is for callers that hold one lock."""

import ctypes
from typing import Annotated

import numpy as np

from nballoc.hooks import trampoline
from nballoc.hooks.targets import must_fail, target_at
from nballoc.hooks.trampoline import SWITCH, switch
from nballoc.kernels import system
from nballoc.kernels.allocation import TENTATIVE
from nballoc.kernels.compiler import immortal, routine
from nballoc.kernels.intrinsics import address_of, atomic_load, call_pointer, likely
from nballoc.kernels.pins import new_array
from nballoc.kernels.tables import FAILURE, failure_at, heap_at, pin_from, view

_Unsigned = Annotated[int, np.dtype(np.uint32)]
_ALLOCATOR_OFFSET = 8 * trampoline.MALLOC


@routine
def _allocate(nbytes: int, alignment: _Unsigned) -> int:
    address = atomic_load(switch(), "target")
    if not likely(switch().contested == 0):
        address = failure_at(system.thread_failure()).target or address
    if likely(address != 0):
        target = target_at(address)
        pin = new_array(heap_at(target.heap), target.serial, nbytes, target.flags & TENTATIVE)
        if likely(pin != 0) or must_fail(target):
            return pin
    return call_pointer(switch().original, nbytes, alignment, 0)


@routine
def _allocate_and_count(nbytes: int, alignment: _Unsigned) -> int:
    """Numba counts every free in its statistics, so it has to count the allocation too."""
    pin = _allocate(nbytes, alignment)
    if pin != 0 and pin_from(pin).allocator != 0:
        call_pointer(switch().count, 0, 1, address_of(switch()) + _ALLOCATOR_OFFSET)
    return pin


@routine
def _scratch(nbytes: int, opaque: int) -> int:
    return opaque


def prepare() -> None:
    trampoline.require_redirection()
    _allocate.link()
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
    SWITCH[trampoline.DESTINATION] = destination


def switch_to(*, everyone: int, this_thread: int, contested: bool) -> None:
    """Set the targets, by address; 0 is none."""
    view(system.thread_failure(), FAILURE)["target"].data[0] = this_thread  # allocates nothing
    SWITCH[trampoline.CONTESTED], SWITCH[trampoline.TARGET] = contested, everyone
    _aim()
