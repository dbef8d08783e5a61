"""Waiting, and each thread's own record, built from the calls that every system has."""

import sys

import numpy as np
from numba import types

from nballoc.compiler.assumptions import Assumption, require, tested_by
from nballoc.compiler.decorators import entry, kernel, routine
from nballoc.compiler.language.addresses import global_record
from nballoc.compiler.language.atomics import acquire_release_fence
from nballoc.compiler.language.llvm import c_function, immortal
from nballoc.compiler.language.processor import cycles
from nballoc.system.current import family, native

THREAD_RECORD_BYTES = 128

# 0 on a thread that Python did not start. Needs no GIL.
python_thread_state = c_function("PyGILState_GetThisThreadState", types.int64)
_running_thread_state = c_function(
    "PyThreadState_GetUnchecked" if sys.version_info >= (3, 13) else "_PyThreadState_UncheckedGet",
    types.int64,
)

# A lock is held for tens of nanoseconds, so spin first, for twice as long each time: its holder
# then makes many calls in a row with the tables in its own cache. If that fails, the holder is
# probably not running, and waiting threads must get out of its way.
_SPINS, _YIELDS, _FIRST_SPIN_NS = 6, 22, 256

# The key of the threads' records, and the record of those that cannot get their own.
_THREADS, _threads = global_record("nballoc.threads", np.dtype([("key", "i8"), ("spare", "i8")]))
_THREADS["spare"] = immortal(np.zeros(THREAD_RECORD_BYTES, np.uint8)).ctypes.data


@entry
def _thread_identity() -> int:
    return native.thread_identity()


@tested_by(Assumption.THREAD_POINTER)
def _identity_is_this_threads() -> bool:
    return family.describes_this_thread(_thread_identity.call())


def require_support() -> None:
    """Call this before anything else here."""
    if native.REFUSAL:
        raise OSError(native.REFUSAL)
    require(Assumption.THREAD_POINTER)


@entry
def order_accesses() -> None:
    """Python's loads and stores are plain. Before this they acquire, and after it they release."""
    acquire_release_fence()


@kernel
def holds_gil() -> bool:
    """`PyGILState_Check` will not do: it always says yes once a subinterpreter has existed."""
    return _running_thread_state() == python_thread_state() != 0


@kernel
def ticks() -> int:
    """The cheapest clock, in any unit."""
    return cycles() if family.HAS_CYCLE_COUNTER else family.clock()


@routine
def pause(attempt: int) -> None:
    """Wait for another thread, the longer the more attempts have failed."""
    if attempt > _YIELDS:
        family.sleep_microseconds(min(attempt - _YIELDS, 20) * 50)
    elif attempt > _SPINS:
        family.yield_processor()
    else:
        end = family.clock() + (_FIRST_SPIN_NS << attempt)
        while family.clock() < end:
            pass


@routine
def sleep(milliseconds: int) -> None:
    family.sleep_microseconds(milliseconds * 1000)


@routine
def thread_record() -> int:
    """The address of THREAD_RECORD_BYTES, zero at first, that belong to the calling thread."""
    address = family.get_thread_value(_threads().key)
    if address == 0:
        address = family.calloc(1, THREAD_RECORD_BYTES)
        if address == 0 or not family.set_thread_value(_threads().key, address):
            family.free(address)
            return _threads().spare
    return address


def at_thread_exit(function: int) -> None:
    """Have each thread that has a record call `function(record)` as it ends. Call this once."""
    if (key := family.new_thread_key(function)) is None:
        raise RuntimeError("nballoc needs one thread key, and this process has none left")
    _THREADS["key"] = key
