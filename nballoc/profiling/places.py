"""Which line is allocating. Each has a number, and `place_of` turns that back into a place.

Compiled code that has been marked writes its line's number into the thread's record. For all other
code the line is read from Python's frames. That runs inside NumPy's `malloc`, so it calls only
functions of the C API that run no Python code.
"""

import ctypes
import os
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.language.addresses import address_of, global_record
from nballoc.compiler.language.llvm import c_function, immortal
from nballoc.profiling.table import TABLE, clear, find, make_room, put, table_at
from nballoc.system import holds_gil

# A line's number is 3 times a position in one of two lists, plus one of these.
PYTHON, MARKED, UNMARKED = range(3)  # UNMARKED is compiled code, at the Python line that calls it
IGNORED = -1  # in place of a number, while a thread's allocations are not to be counted
_SKIPPED = -2


class Place(NamedTuple):
    filename: str
    line: int
    function: str
    origin: Any = None  # of a compiled line: the function and the types that it was compiled for


_NOWHERE = Place("<unknown>", 0, "<unknown>")
_marked: list[Place] = []
_marked_numbers: dict[Place, int] = {}
_frames: list[Any] = immortal([None, None])  # a code object and a line for each position

_PACKAGES = (np.__path__[0], numba.__path__[0], os.path.dirname(os.path.dirname(__file__)))
_FOREIGN = immortal((*(os.path.join(each, "") for each in _PACKAGES), "<frozen "))
_FIELDS = (*(f"_{name}" for name in TABLE.names or ()), "frames", "foreign", "attribute")
_STATE, _state = global_record("nballoc.places", np.dtype([(name, "i8") for name in _FIELDS]))
_STATE[["frames", "foreign", "attribute"]] = id(_frames), id(_FOREIGN), id(immortal("co_filename"))
_FOREIGN_COUNT = len(_FOREIGN)

_WORD, _INT = types.int64, types.int32
_current_frame = c_function("PyEval_GetFrame", _WORD)
_caller_of = c_function("PyFrame_GetBack", _WORD, _WORD)
_code_of = c_function("PyFrame_GetCode", _WORD, _WORD)
_instruction_of = c_function("PyFrame_GetLasti", _INT, _WORD)
_line_of = c_function("PyFrame_GetLineNumber", _INT, _WORD)
_attribute = c_function("PyObject_GetAttr", _WORD, _WORD, _WORD)
_item = c_function("PyTuple_GetItem", _WORD, _WORD, _WORD)
_matches = c_function("PyUnicode_Tailmatch", _WORD, _WORD, _WORD, _WORD, _WORD, _INT)
_append = c_function("PyList_Append", _INT, _WORD, _WORD)
_length = c_function("PyList_Size", _WORD, _WORD)
_integer = c_function("PyLong_FromLongLong", _WORD, _WORD)
_hold = c_function("Py_IncRef", types.void, _WORD)
_drop = c_function("Py_DecRef", types.void, _WORD)


@routine
def _classify(frame: int, code: int) -> int:
    """The position of a new place. The list keeps the code alive, so its address stays its own."""
    filename, is_foreign = _attribute(code, _state().attribute), False
    for at in range(_FOREIGN_COUNT):
        is_foreign |= _matches(filename, _item(_state().foreign, at), 0, 2**62, -1) == 1
    _drop(filename)
    line = _integer(_line_of(frame))
    _append(_state().frames, code)
    _append(_state().frames, line)
    _drop(line)
    return _SKIPPED if is_foreign else _length(_state().frames) // 2 - 1


@kernel
def _position_of(frame: int) -> int:
    code, known = _code_of(frame), table_at(address_of(_state()))
    key, position = (code << 16) ^ _instruction_of(frame), 0
    if make_room(known):
        if find(known, key).key == 0 or find(known, key).second != code:
            put(known, key, _classify(frame, code), code)
        position = find(known, key).first
    _drop(code)
    return position


@routine
def python_line(kind: int) -> int:
    """The number of the innermost line outside NumPy, Numba and nballoc."""
    frame, position = _current_frame() if holds_gil() else 0, _SKIPPED
    if frame == 0:
        return kind
    _hold(frame)
    while frame != 0:
        position = _position_of(frame)
        caller = _caller_of(frame) if position == _SKIPPED else 0
        _drop(frame)
        frame = caller
    return 3 * max(position, 0) + kind


@routine
def _forget_frames() -> None:
    clear(table_at(address_of(_state())))


def forget_frames() -> None:
    """Let go of the code objects, once no profile runs. The GIL guards the table."""
    ctypes.PYFUNCTYPE(None)(_forget_frames.link())()
    del _frames[2:]


def number_for(place: Place) -> int:
    """For a line of compiled code. The caller holds the compiler's lock."""
    if place not in _marked_numbers:
        _marked_numbers[place] = 3 * len(_marked) + MARKED
        _marked.append(place)
    return _marked_numbers[place]


def place_of(number: int) -> Place:
    position, kind = divmod(number, 3)
    if kind == MARKED:
        return _marked[position]
    code, line = (_frames[2 * position : 2 * position + 2] or [None, None])[:2]
    return Place(code.co_filename, line, code.co_name) if code else _NOWHERE
