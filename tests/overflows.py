"""Report each function of nballoc in which a signed `+`, `-` or `*` overflows at run time.

Numba marks those instructions `nsw`, which makes an overflow undefined. Call `watch` before
anything is compiled, in a process whose cache is empty or was filled under `watch`.
"""

import atexit
import ctypes
import sys

from llvmlite import binding, ir
from numba.core import cgutils

_TEXT = ir.IntType(8).as_pointer()
_SYMBOL = "tests.overflows"
_places = (ctypes.c_char_p * 2)()  # the last function without an overflow, and the last with one


def _checked(operation):
    plain = getattr(ir.IRBuilder, operation)

    def emit(builder, left, right, name="", flags=()):
        function = builder.function.name
        if "nsw" in flags and function.startswith("_ZN7nballoc"):
            result = getattr(builder, f"s{operation}_with_overflow")(left, right)
            which = builder.zext(builder.extract_value(result, 1), ir.IntType(64))
            places = builder.module.globals.get(_SYMBOL)
            places = places or ir.GlobalVariable(builder.module, _TEXT, _SYMBOL)
            text = cgutils.make_bytearray(function.partition("B")[0].encode() + b"\0")
            text = cgutils.global_constant(builder, f"name.{function}"[:200], text)
            builder.store(builder.bitcast(text, _TEXT), builder.gep(places, [which]))
            return builder.extract_value(result, 0)
        return plain(builder, left, right, name, flags)

    return emit


def watch():
    binding.add_symbol(_SYMBOL, ctypes.addressof(_places))
    for operation in ("add", "sub", "mul"):
        setattr(ir.IRBuilder, operation, _checked(operation))
    atexit.register(lambda: _places[1] and print("overflow in", _places[1], file=sys.stderr))
