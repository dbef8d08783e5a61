"""The switch in front of the routines from which compiled code gets all that is not an array.

Each object comes from one call of one of them. It grows by other routines, so it is seen once.
As with arrays, importing nballoc points their symbols at jumps. These lead straight on to Numba's
routines, unless a watcher is set.
"""

from contextlib import suppress

import numpy as np
from llvmlite import binding, ir
from numba.core.runtime import _nrt_python

from nballoc.compiler import patches
from nballoc.compiler.building.machine_code import new_engine
from nballoc.compiler.language.addresses import global_record
from nballoc.compiler.language.llvm import WORD, symbol_pointer

# The first takes a size, and the others a size and a destructor.
STRING = "MemInfo_alloc"  # and bytes
INSTANCE = "MemInfo_alloc_dtor"  # of a jitclass or a structref, or a typed list, dict or set
LIST = "MemInfo_new_varsize_dtor"  # and a plain set
_HELPERS = STRING, INSTANCE, LIST
SYMBOLS = tuple(f"NRT_{helper}" for helper in _HELPERS)

_SYMBOL = "nballoc.object_watcher"
_WATCHER = global_record(_SYMBOL, np.dtype([("address", "i8")]))[0].view(np.int64).data


def watch(routine: int) -> None:
    """Send the calls to `routine(size, destructor, Numba's routine)`; 0 is none."""
    _WATCHER[0] = routine


def _add_jump(module: ir.Module, helper: str) -> None:
    """In the C conventions, an argument too many does no harm."""
    prototype = ir.FunctionType(WORD, [WORD] * 3)
    builder = ir.IRBuilder(ir.Function(module, prototype, helper).append_basic_block())
    original = WORD(_nrt_python.c_helpers[helper])
    watcher = builder.load_atomic(symbol_pointer(builder, _SYMBOL), "monotonic", 8)
    address = builder.select(builder.icmp_unsigned("==", watcher, WORD(0)), original, watcher)
    destination = builder.inttoptr(address, prototype.as_pointer())
    builder.ret(builder.call(destination, [*builder.function.args[:2], original], tail="musttail"))


def _redirect() -> bool:
    with suppress(KeyError, AttributeError, RuntimeError):
        module = ir.Module()
        for helper in _HELPERS:
            _add_jump(module, helper)
        engine = new_engine(binding.parse_assembly(str(module)))
        for helper in _HELPERS:
            patches.redirect_numbas_helper(helper, engine.get_function_address(helper))
        return True
    return False


IS_IN_PLACE = _redirect()
