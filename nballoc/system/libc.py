"""Functions of the C library and the interpreter that are the same on every system."""

from numba import types

from nballoc.compiler.llvm import c_function

_WORD = types.int64

calloc = c_function("calloc", _WORD, _WORD, _WORD)
realloc = c_function("realloc", _WORD, _WORD, _WORD)
free = c_function("free", types.void, _WORD)

# 0 on a thread that Python did not start. Needs no GIL.
python_thread_state = c_function("PyGILState_GetThisThreadState", _WORD)
