"""Small tools for code that emits LLVM instructions."""

import ctypes
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

WORD = ir.IntType(64)
BYTE = ir.IntType(8)
POINTER = BYTE.as_pointer()

Emitter = Callable[..., Any]


def immortal(value: Any) -> Any:
    """Keep `value` past the end of the interpreter, for native code that still refers to it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


def lowered(signature: Any, emit: Emitter) -> Any:
    """What an `@intrinsic` returns, for code that needs only the builder and the arguments."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        value = emit(builder, *args)
        return context.get_dummy_value() if signature.return_type == types.void else value

    return signature, codegen


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Emit a call of a C function or an LLVM intrinsic."""
    prototype = ir.FunctionType(result, [value.type for value in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), args)


def define_symbol(name: str, address: int) -> None:
    """Give an address a name. Unlike the address, the name is good in cached code."""
    binding.add_symbol(name, address)


def symbol_pointer(builder: Any, name: str) -> Any:
    """A pointer to the word that `define_symbol` has named."""
    variable = builder.module.globals.get(name)
    return variable or cgutils.add_global_variable(builder.module, WORD, name)


def c_function(name: str, result: Any, *arguments: Any) -> Any:
    """A function of the C library or the interpreter, for compiled code to call."""
    return types.ExternalFunction(name, result(*arguments))
