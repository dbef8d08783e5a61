"""What is known of the functions that have no body, such as those of Numba's runtime."""

from nballoc.optimizer.analysis.module import Instruction
from nballoc.optimizer.markers import LINE_WORD, NOTE, OVERLAP

ALLOCATE = "NRT_MemInfo_alloc_aligned"  # every array comes from here
ALLOCATE_LIST = "NRT_MemInfo_new_varsize_dtor"
ALLOCATE_RAW = "NRT_Allocate"
INCREF, DECREF = "NRT_incref", "NRT_decref"
COUNTING = (INCREF, DECREF)
RESHAPE = "numba_attempt_nocopy_reshape"
RECURSION = ".numba.unresolved$"  # Numba calls through such a global what is still compiling
DATA_OFFSET = 24  # of the data pointer in a MemInfo

_ALLOCATING = ("NRT_MemInfo_alloc", "NRT_MemInfo_new", "NRT_MemInfo_varsize_", ALLOCATE_RAW)
_MAKING_OBJECTS = ("NRT_adapt_", "numba_list_new", "numba_dict_new")
# Numba's wrappers of BLAS and LAPACK, and the like. They keep no pointer past the call.
_BORROWING = ("llvm.", "numba_x", "numba_ez_", "numba_raw_", RESHAPE)
_MATH = {
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "hypot"),
    *("asinh", "acosh", "atanh", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "pow"),
    *("cbrt", "fmod", "erf", "erfc", "tgamma", "lgamma", "ldexp", "nextafter"),
}
_HELPERS = ("numba_get_", "numba_rnd_", "numba_gamma", "numba_lgamma", "numba_erf", "numba_cpow")


def is_site(call: Instruction) -> bool:
    """Whether this makes an array, or a list whose destructor has nothing to do.

    Such a list differs from an array only if it is resized, and that counts as an escape.
    """
    if call.callee != ALLOCATE_LIST:
        return call.callee == ALLOCATE
    destructor = call.block.function.module.functions.get(call.globals[-1])
    return destructor is not None and len(destructor.instructions) == 1


def allocates(name: str) -> bool:
    return name.startswith((*_ALLOCATING, *_MAKING_OBJECTS))


def borrows(name: str) -> bool:
    """`NRT_Free` seems to get an array's data where it frees the copy that may stand in for it."""
    return name.startswith(_BORROWING) or name in ("memcmp", "bcmp", "NRT_Free", NOTE, OVERLAP)


def is_inexact(name: str) -> bool:
    """Whether it is a mathematical function that need not be rounded correctly."""
    stem = name.split(".")[1] if name.startswith("llvm.") else name
    return stem in _MATH or stem.removesuffix("f") in _MATH


def is_inert(name: str) -> bool:
    """Whether it neither makes an array nor drops one."""
    is_math = is_inexact(name) or name in ("sqrt", "sqrtf")
    return borrows(name) or is_math or name.startswith(_HELPERS) or name in (INCREF, LINE_WORD)
