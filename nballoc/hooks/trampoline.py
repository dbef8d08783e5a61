"""The switch in front of Numba's array allocation.

Compiled code gets every array from one symbol, which is resolved when the function is loaded.
So importing nballoc points that symbol at a single jump, whose destination can change later.
This is the one module that depends on the internals of Numba's runtime, and it checks them.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir

from nballoc.kernels.compiler import immortal, symbol_pointer
from nballoc.kernels.intrinsics import record_named

_HELPER = "MemInfo_alloc_aligned"

_FIELDS = [
    "destination",
    "original",
    "target",
    "contested",  # threads have different targets, so each one's own comes first
    "count",  # a function that adds one allocation to Numba's statistics
    *("malloc", "realloc", "free", "opaque"),  # the NRT_ExternalAllocator that it takes
]
_SWITCH = np.dtype([(name, np.int64) for name in _FIELDS], align=True)
SWITCH = immortal((ctypes.c_int64 * len(_FIELDS))())
DESTINATION, ORIGINAL, TARGET, CONTESTED, COUNT, MALLOC, _, _, OPAQUE = range(len(_FIELDS))
switch = record_named("nballoc.switch", _SWITCH)
binding.add_symbol("nballoc.switch", ctypes.addressof(SWITCH))


def _check_meminfo_layout(helpers: dict[str, int]) -> None:
    allocate = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_size_t, ctypes.c_uint)(helpers[_HELPER])
    address = allocate(200, 32)
    count, dtor, _, data, size, allocator = (ctypes.c_int64 * 6).from_address(address)
    ctypes.CFUNCTYPE(None, ctypes.c_int64)(helpers["MemInfo_release"])(address)
    if (count, dtor, size, allocator) != (1, 0, 200, 0) or not 48 <= data - address < 128:
        raise RuntimeError("its MemInfo has another layout")


def _jump_code() -> str:
    module, word = ir.Module(), ir.IntType(64)
    prototype = ir.FunctionType(word, [word, ir.IntType(32)])
    builder = ir.IRBuilder(ir.Function(module, prototype, "jump").append_basic_block())
    address = builder.load_atomic(symbol_pointer(builder, "nballoc.switch"), "monotonic", 8)
    destination = builder.inttoptr(address, prototype.as_pointer())
    builder.ret(builder.call(destination, builder.function.args, tail="musttail"))
    return str(module)


def _compile_jump() -> int:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(jit=True)
    module = binding.parse_assembly(_jump_code())
    module.triple = machine.triple
    engine = immortal(binding.create_mcjit_compiler(module, machine))
    engine.finalize_object()
    return int(engine.get_function_address("jump"))


def _redirect() -> None:
    from numba.core.runtime import _nrt_python, context

    helpers = _nrt_python.c_helpers
    if numba.config.DEBUG_NRT:
        raise RuntimeError("NUMBA_DEBUG_NRT makes it allocate another way")
    if context._NRT_MEMINFO_DEFAULT_API.alloc_aligned != f"NRT_{_HELPER}":
        raise RuntimeError("it allocates arrays through another function")
    _check_meminfo_layout(helpers)
    SWITCH[DESTINATION] = SWITCH[ORIGINAL] = helpers[_HELPER]
    SWITCH[COUNT] = helpers["MemInfo_alloc_safe_aligned_external"]
    # Numba registers its helpers when it first compiles, which may be before or after now.
    helpers[_HELPER] = _compile_jump()
    binding.add_symbol(f"NRT_{_HELPER}", helpers[_HELPER])


def _try_to_redirect() -> str | None:
    try:
        _redirect()
    except Exception as error:
        return str(error) if isinstance(error, RuntimeError) else repr(error)
    return None


problem = _try_to_redirect()


def require_redirection() -> None:
    if problem is not None:
        raise RuntimeError(
            f"nballoc cannot serve the arrays of Numba {numba.__version__}: {problem}. "
            "Pass numba=False to serve NumPy alone; explicit allocators work as ever."
        )


def statistics_are_on() -> bool:
    from numba.core.runtime import _nrt_python

    return bool(_nrt_python.memsys_stats_enabled())


def after_statistics_start(callback: Callable[[], None]) -> None:
    """Numba keeps that switch to itself, so the only way to follow it is to wrap the call."""
    from numba.core.runtime import _nrt_python

    runtime: Any = _nrt_python
    enable = runtime.memsys_enable_stats

    def enable_and_tell() -> None:
        enable()
        callback()

    runtime.memsys_enable_stats = enable_and_tell
