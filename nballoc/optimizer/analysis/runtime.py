"""What is known of the functions that have no body, such as those of Numba's runtime."""

from nballoc.optimizer.ir.function import Function, Instruction
from nballoc.optimizer.ir.module import Module
from nballoc.optimizer.ir.slots import LARGE, PREFIX
from nballoc.optimizer.markers import (
    LINE_WORD,
    LINEAR_ALGEBRA,
    NOTE,
    OVERLAP,
    RELEASE,
    ROOM,
    TILE,
    TILE_LENGTH,
)

ALLOCATE = "NRT_MemInfo_alloc_aligned"  # every array comes from here
ALLOCATE_LIST = "NRT_MemInfo_new_varsize_dtor"
ALLOCATE_INSTANCE = "NRT_MemInfo_alloc_dtor"  # of a jitclass or a structref
ALLOCATE_RAW = "NRT_Allocate"
RESIZE_LIST = "NRT_MemInfo_varsize_realloc"
SITES = (ALLOCATE, ALLOCATE_LIST, ALLOCATE_INSTANCE)
INCREF, DECREF = "NRT_incref", "NRT_decref"
COUNTING = (INCREF, DECREF, RELEASE)
RESHAPE = "numba_attempt_nocopy_reshape"
RECURSION = ".numba.unresolved$"  # Numba calls through such a global what is still compiling

_ALLOCATING = (
    *("NRT_MemInfo_alloc", "NRT_MemInfo_new", "NRT_MemInfo_varsize_"),
    *(ALLOCATE_RAW, "NRT_Reallocate"),
)
_MAKING_OBJECTS = ("NRT_adapt_", "numba_list_new", "numba_dict_new", "numba_set_new")
_RESIZING = "numba_list_append", "numba_list_del", "numba_dict_insert", "numba_set_add"
WITH_WORK_ARRAYS = "numba_ez_"  # these wrappers of LAPACK call `malloc`
# Numba's wrappers of BLAS and LAPACK, and the like. They keep no pointer past the call.
_BORROWING = ("llvm.", "numba_x", WITH_WORK_ARRAYS, "numba_raw_", RESHAPE, LINEAR_ALGEBRA)
_ONLY_READING = "memcmp", "bcmp", "NRT_Free", NOTE, OVERLAP, ROOM
_INEXACT = {
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "hypot"),
    *("asinh", "acosh", "atanh", "exp", "exp2", "exp10", "expm1", "log", "log2", "log10", "log1p"),
    *("pow", "cbrt", "fmod", "erf", "erfc", "tgamma", "lgamma", "ldexp", "nextafter"),
}
_EXACT = {"sqrt", "fabs", "floor", "ceil", "trunc", "rint", "round", "copysign", "fmin", "fmax"}
_MATH_HELPERS = (
    *("numba_gamma", "numba_lgamma", "numba_erf", "numba_cpow", "numba_ldexp", "numba_frexp"),
    *("numba_nextafter", "numba_fixed_fmod"),
)
_RANDOM = ("numba_get_", "numba_rnd_", "numba_poisson")
# None of these calls a compiled function that is not in sight: Numba's runtime and its threads,
# the interpreter, and what Numba and nballoc use of the C library.
_FAMILIES = ("llvm.", "NRT_", "numba_", "nballoc.", "Py", "_Py", "pthread_", "__")
_OTHERS = {
    *("allocate_sched", "deallocate_sched", "do_scheduling_signed", "do_scheduling_unsigned"),
    *("get_num_threads", "set_num_threads", "get_thread_id", "get_sched_size"),
    *("get_parallel_chunksize", "set_parallel_chunksize"),
    *("memcmp", "bcmp", "strlen", "printf", "snprintf", "puts", "putchar", "sched_yield", "usleep"),
}


def is_site(call: Instruction) -> bool:
    """Whether this makes an array, or a list or an instance whose destructor only drops counts.

    That leaves out typed lists and dicts, which are code in C.
    """
    destructor = destructor_of(call)
    if destructor is None:
        return call.callee == ALLOCATE
    is_sized = call.callee == ALLOCATE_LIST or 0 < (call.operands[0].integer or 0) < LARGE
    callees = (each.callee for each in destructor.calls)
    return is_sized and all(each == DECREF or each.startswith("llvm.") for each in callees)


def destructor_of(call: Instruction) -> Function | None:
    if call.callee not in (ALLOCATE_LIST, ALLOCATE_INSTANCE):
        return None
    return Module.of(call.block.function).functions.get(call.globals[-1])


def is_routine(name: str) -> bool:
    """Whether it is a count, or one of the optimizer's own routines. Those have bodies."""
    return name in COUNTING or name.startswith(PREFIX)


def allocates(name: str) -> bool:
    """Whether it makes a block, and drops no reference."""
    return name.startswith((*_ALLOCATING, *_MAKING_OBJECTS))


def resizes(name: str) -> bool:
    """Whether it may move a container to another block."""
    return name.startswith(_RESIZING)


def borrows(name: str) -> bool:
    """`NRT_Free` seems to get an array's data where it frees the copy that may stand in for it."""
    return name.startswith(_BORROWING) or name in _ONLY_READING


def is_inexact(name: str) -> bool:
    """Whether it is a mathematical function that need not be rounded correctly."""
    return _is_among(_INEXACT, name)


def is_mathematical(name: str) -> bool:
    return is_inexact(name) or _is_among(_EXACT, name) or name.startswith(_MATH_HELPERS)


def _is_among(stems: set[str], name: str) -> bool:
    stem = name.split(".")[1] if name.startswith("llvm.") else name
    return stem in stems or stem.removesuffix("f") in stems


def is_inert(name: str) -> bool:
    """Whether it neither makes an array, nor drops one, nor looks at a count."""
    is_listed = name.startswith(_RANDOM) or name in (INCREF, LINE_WORD, TILE, TILE_LENGTH)
    return is_listed or (borrows(name) and name != ROOM) or is_mathematical(name)


def is_known(name: str) -> bool:
    """Whether it is sure not to run the user's code."""
    is_listed = name.startswith(_FAMILIES) or name in _OTHERS or is_mathematical(name)
    return is_listed and not name.startswith("PyObject_Call")
