"""Have dispatchers call the twins while a profile runs, and put the originals back afterwards.

Only the table in which a dispatcher's C code looks up a signature changes. Its overloads, its
statistics and its cache stay as they are. A twin is compiled when it is first called.
"""

import functools
import gc
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from numba.core.registry import CPUDispatcher

from nballoc.compiler import patches
from nballoc.compiler.building.wrappers import builtin_calling
from nballoc.optimizer.pipeline import is_internal, join_numba
from nballoc.profiling.twins import compiling

_known: "weakref.WeakSet[Any]" = weakref.WeakSet()
_stubs: list[Any] = []  # the tables do not own what they hold
_number_for: compiling.Numbering | None = None  # None while no profile runs


def begin(number_for: compiling.Numbering) -> None:
    global _number_for
    if _follow_dispatchers():
        _number_for = number_for
        for dispatcher in list(_known):
            _fill_table(dispatcher)


def end() -> None:
    global _number_for
    _number_for = None
    for dispatcher in list(_known):
        _fill_table(dispatcher)
    _stubs.clear()


@functools.cache
def _follow_dispatchers() -> bool:
    if not join_numba():
        return False
    patches.ADD_OVERLOAD.wrap(_add_overload)
    patches.COMPILE_FOR_CALL.wrap(_compile_for_call)
    for each in gc.get_objects():
        if issubclass(type(each), CPUDispatcher):
            _enlist(each)
    return True


def _enlist(dispatcher: Any) -> bool:
    is_ready = isinstance(dispatcher, CPUDispatcher) and hasattr(dispatcher, "_compiler")
    if not is_ready or is_internal(dispatcher.py_func) or compiling.is_copy(dispatcher):
        return False
    _known.add(dispatcher)
    for argument_types, result in list(dispatcher.overloads.items()):
        compiling.owners[result.library] = weakref.ref(dispatcher), argument_types
    return True


def _add_overload(original: Callable[..., None], dispatcher: Any, result: Any) -> None:
    original(dispatcher, result)
    if _enlist(dispatcher) and _number_for:
        _fill_table(dispatcher)


def _compile_for_call(original: Callable[..., Any], dispatcher: Any, *args: Any, **kws: Any) -> Any:
    """The first call goes straight to what this returns."""
    entry_point = original(dispatcher, *args, **kws)
    if _number_for and dispatcher in _known:
        for result in list(dispatcher.overloads.values()):
            if result.entry_point is entry_point:
                return partial(_call_twin, dispatcher, result)
    return entry_point


def _call_twin(dispatcher: Any, result: Any, *args: Any) -> Any:
    if number_for := _number_for:
        result = compiling.twin_of(dispatcher, result, number_for)
        _fill_table(dispatcher)
    return result.entry_point(*args)


def _entry_point(dispatcher: Any, result: Any) -> Any:
    if not _number_for or result.objectmode:
        return result.entry_point
    if twin := compiling.known_twin(result):
        return twin.entry_point
    _stubs.append(builtin_calling(partial(_call_twin, dispatcher, result)))
    return _stubs[-1]


def _fill_table(dispatcher: Any) -> None:
    patches.set_entry_points(dispatcher, partial(_entry_point, dispatcher))
