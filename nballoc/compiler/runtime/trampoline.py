"""The switch in front of Numba's array allocation.

Compiled code gets every array from one symbol, which is resolved when the function is loaded.
So importing nballoc points that symbol at a single jump, whose destination can change later.
"""

from contextlib import suppress

import numpy as np
from llvmlite import binding, ir
from numba.core.runtime import _nrt_python, context, rtsys

from nballoc.compiler import patches
from nballoc.compiler.building.machine_code import new_engine
from nballoc.compiler.language.addresses import global_record
from nballoc.compiler.language.llvm import symbol_pointer
from nballoc.compiler.runtime.meminfo import ALLOCATOR_FIELDS

_HELPER = "MemInfo_alloc_aligned"
HAS_EARLY_CODE = bool(getattr(rtsys, "_init", True))  # Numba has compiled or loaded something

_FIELDS = [
    "destination",
    "server",  # the same, but for a profile that stands in front of it
    "original",
    "target",
    "contested",  # threads or tasks have different targets, so each one's own comes first
    "installed",  # the target of `install`
    "nesting",  # the context variable that holds a task's target
    "tracing",  # `tracemalloc` is on
    "counting",  # Numba's statistics are on
    "count",  # a function that adds one allocation to Numba's statistics
    *ALLOCATOR_FIELDS,  # the allocator that it takes
]
_TABLE, switch = global_record("nballoc.switch", np.dtype([(name, "i8") for name in _FIELDS]))
SWITCH = _TABLE.view(np.int64).data  # assigning to this makes no temporary array
DESTINATION, SERVER, ORIGINAL, TARGET, CONTESTED, INSTALLED, NESTING = range(7)
TRACING, COUNTING, COUNT, MALLOC, _, _, OPAQUE = range(7, len(_FIELDS))


def _jump_code() -> str:
    module, word = ir.Module(), ir.IntType(64)
    prototype = ir.FunctionType(word, [word, ir.IntType(32)])
    builder = ir.IRBuilder(ir.Function(module, prototype, "jump").append_basic_block())
    address = builder.load_atomic(symbol_pointer(builder, "nballoc.switch"), "monotonic", 8)
    destination = builder.inttoptr(address, prototype.as_pointer())
    builder.ret(builder.call(destination, builder.function.args, tail="musttail"))
    return str(module)


def _compile_jump() -> int:
    return int(new_engine(binding.parse_assembly(_jump_code())).get_function_address("jump"))


def _redirect() -> None:
    helpers = _nrt_python.c_helpers
    SWITCH[DESTINATION] = SWITCH[SERVER] = SWITCH[ORIGINAL] = helpers[_HELPER]
    SWITCH[COUNT] = helpers["MemInfo_alloc_safe_aligned_external"]
    patches.redirect_numbas_helper(_HELPER, _compile_jump())


with suppress(KeyError, AttributeError, RuntimeError):  # `is_in_place` will tell
    _redirect()


def is_in_place() -> bool:
    """NUMBA_DEBUG_NRT, for one, makes Numba allocate through another function."""
    is_redirected = _nrt_python.c_helpers[_HELPER] != SWITCH[ORIGINAL] != 0
    return is_redirected and context._NRT_MEMINFO_DEFAULT_API.alloc_aligned == f"NRT_{_HELPER}"


def statistics_are_on() -> bool:
    return bool(_nrt_python.memsys_stats_enabled())
