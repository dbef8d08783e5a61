"""Stand between NumPy, Numba and their allocators while any profile runs."""

import functools
import threading
from typing import Any

import numba
import numpy as np

from nballoc import system
from nballoc.allocators.process import prepare_process
from nballoc.compiler import patches
from nballoc.compiler.assumptions import Assumption, holds
from nballoc.compiler.building.linking import link
from nballoc.compiler.decorators import routine, routine_address
from nballoc.compiler.extending import compilations
from nballoc.compiler.language.addresses import call_pointer, global_record
from nballoc.compiler.language.llvm import define_symbol
from nballoc.compiler.runtime import numpy_handler, object_trampoline
from nballoc.compiler.runtime.trampoline import switch
from nballoc.hooks import early_code, numba_hook
from nballoc.hooks.observer import OBSERVER
from nballoc.kernels.tables import failure_at, meminfo_from
from nballoc.optimizer.markers import LINE_WORD
from nballoc.profiling import counters, places
from nballoc.profiling.counters import count, count_object, forget
from nballoc.profiling.places import IGNORED, PYTHON, UNMARKED, python_line
from nballoc.profiling.twins import substitution
from nballoc.system import forks

SOME_OBJECTS = "some of the objects that compiled code makes"  # unwatched, though no array is

_NAMES = ("malloc", "calloc", "realloc", "free")
_NUMPY, _numpy = global_record("nballoc.numpy", np.dtype([(name, "i8") for name in _NAMES]))
_saved = threading.local()


@routine
def _enter_line(line: int) -> int:
    thread = failure_at(system.thread_record())
    before, thread.line = thread.line, line
    return before


@routine
def _gone(address: int) -> None:
    forget(address)


# Numba.


@routine
def _numba_made(address: int, nbytes: int) -> None:
    line = failure_at(system.thread_record()).line
    if line != IGNORED:
        count(address, nbytes, line or python_line(UNMARKED))


@routine
def _numba_gone(data: int, nbytes: int, _: int) -> None:
    if nbytes != 0:
        forget(data)


@routine
def _numba_allocate(nbytes: int, alignment: numba_hook.Alignment) -> int:
    thread = failure_at(system.thread_record())
    line, thread.line = thread.line, IGNORED  # or it would count again, as from early code
    address = call_pointer(switch().server, nbytes, alignment, 0)
    thread.line = line
    if address != 0 and line != IGNORED:
        meminfo = meminfo_from(address)
        meminfo.dtor = routine_address(_numba_gone)
        count(meminfo.data, nbytes, line or python_line(UNMARKED))
    return address


@routine
def _object_made() -> None:
    line = failure_at(system.thread_record()).line
    if line != IGNORED:
        count_object(line or python_line(UNMARKED))


@routine
def _new_object(nbytes: int, destructor: int, make: int) -> int:
    thread = failure_at(system.thread_record())
    line, thread.line = thread.line, IGNORED  # as for an array
    address = call_pointer(make, nbytes, destructor, 0)
    thread.line = line
    if address != 0:
        _object_made()
    return address


# NumPy. These replace the functions of its own handler, and nballoc's handlers call the first.


@routine
def _numpy_made(address: int, nbytes: int) -> None:
    if address != 0 and failure_at(system.thread_record()).line != IGNORED:
        count(address, nbytes, python_line(PYTHON))


@routine
def _malloc(context: int, nbytes: int) -> int:
    address = call_pointer(_numpy().malloc, context, nbytes, 0)
    _numpy_made(address, nbytes)
    return address


@routine
def _calloc(context: int, number: int, itemsize: int) -> int:
    address = call_pointer(_numpy().calloc, context, number, itemsize)
    _numpy_made(address, number * itemsize)
    return address


@routine
def _realloc(context: int, old: int, nbytes: int) -> int:
    address = call_pointer(_numpy().realloc, context, old, nbytes)
    _gone(old if address != 0 else 0)
    _numpy_made(address, nbytes)
    return address


@routine
def _free(context: int, address: int, nbytes: int) -> None:
    _gone(address)
    call_pointer(_numpy().free, context, address, nbytes)


_WATCHERS = (_malloc, _calloc, _realloc, _free)


class _CompilerWatcher(compilations.Listener):
    """What a thread allocates while it has the compiler's lock is not counted."""

    def on_start(self, _: Any) -> None:
        _saved.lines = [*getattr(_saved, "lines", ()), _enter_line(IGNORED)]

    def on_end(self, _: Any) -> None:
        lines = getattr(_saved, "lines", [])
        if lines:  # it may have begun before the watching did
            _enter_line(lines.pop())


@functools.cache
def prepare() -> tuple[str, ...]:
    """Do all that is slow or can fail. Returns what cannot be watched. Hold `preparing`."""
    prepare_process()
    numpy_handler.unhooked(numba.typeof)(_NUMPY)  # that imports `numpy.ma`, which makes arrays
    link(*_WATCHERS, _numba_made, _numba_allocate, _new_object)
    link(counters.start, counters.stop, counters.discard)
    define_symbol(LINE_WORD, _enter_line.link())
    _enter_line(_enter_line(IGNORED))  # so that Python's way to call it is ready too
    forks.guard_kernels(counters.before_fork, counters.after_fork, counters.after_fork)
    _NUMPY[0] = tuple(numpy_handler.default_functions())
    compilations.register(compilations.LOCK, _CompilerWatcher())
    return _out_of_reach()


def _out_of_reach() -> tuple[str, ...]:
    if not holds(Assumption.REDIRECTION):
        return (f"compiled code, because {Assumption.REDIRECTION.value}",)
    if not early_code.reach_early_code():
        return ("the functions that were compiled before `import nballoc`",)
    if early_code.misses_objects() or not object_trampoline.IS_IN_PLACE:
        return (SOME_OBJECTS,)
    return ()


def begin() -> None:
    substitution.begin(lambda *place: places.number_for(places.Place(*place)))
    OBSERVER[0] = _numpy_made.link(), _numba_made.link(), _gone.link(), _object_made.link()
    patches.set_numpy_functions([each.link() for each in _WATCHERS])
    numba_hook.intercept(_numba_allocate.link())
    object_trampoline.watch(_new_object.link())


def end() -> None:
    object_trampoline.watch(0)
    numba_hook.intercept(0)
    patches.set_numpy_functions(_NUMPY.item())
    OBSERVER[0] = 0, 0, 0, 0
    substitution.end()
