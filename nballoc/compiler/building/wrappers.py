"""The thin functions through which C and Python call a compiled body.

Numba's own C wrapper forbids inlining the body, and its Python wrapper packs the arguments into
a tuple and converts each twice. Either would cost more than a fast path itself.
"""

import ctypes
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config

from nballoc.compiler.language.llvm import call, immortal

_METH_FASTCALL, _METH_VARARGS_AND_KEYWORDS = 0x80, 0x03
# Where both give a word, the first is the quicker for a number as large as an address.
_TO_WORD = "PyLong_AsLong" if ctypes.sizeof(ctypes.c_long) == 8 else "PyLong_AsLongLong"


def call_body(context: Any, builder: Any, name: str, signature: Any, args: Any) -> tuple[Any, Any]:
    """Emit a call in Numba's convention. Returns the status and the result."""
    result, arguments = signature.return_type, signature.args
    prototype = context.call_conv.get_function_type(result, arguments)
    body = cgutils.get_or_insert_function(builder.module, prototype, name)
    return context.call_conv.call_function(builder, body, result, arguments, args)


def _begin(context: Any, body: str, prototype: Any) -> Any:
    """A builder inside a new wrapper."""
    wrapper = ir.Function(context.create_module("wrapper"), prototype, f"wrapper.{body}")
    return ir.IRBuilder(wrapper.append_basic_block())


def c_wrapper(context: Any, body: str, signature: Any) -> Any:
    value_type = context.get_value_type
    prototype = ir.FunctionType(value_type(signature.return_type), map(value_type, signature.args))
    builder = _begin(context, body, prototype)
    status, result = call_body(context, builder, body, signature, builder.function.args)
    if config.BOUNDSCHECK:  # the one source of exceptions here
        with cgutils.if_unlikely(builder, status.is_error):
            api = context.get_python_api(builder)
            gil = api.gil_ensure()
            context.call_conv.raise_error(builder, api, status)
            api.err_write_unraisable(api.get_null_object())
            api.gil_release(gil)
    builder.ret(result)
    return builder.function


def python_wrapper(context: Any, body: str, signature: Any) -> Any:
    """A METH_FASTCALL function: (self, arguments, count) -> object."""
    pyobject = context.get_argument_type(types.pyobject)
    prototype = ir.FunctionType(pyobject, [pyobject, pyobject.as_pointer(), cgutils.intp_t])
    builder = _begin(context, body, prototype)
    api, values = context.get_python_api(builder), []
    for position, kind in enumerate(signature.args):
        argument = builder.load(builder.gep(builder.function.args[1], [cgutils.intp_t(position)]))
        if kind == types.int64:
            values.append(call(builder, _TO_WORD, cgutils.intp_t, argument))
        else:
            values.append(api.to_native_value(kind, argument).value)
    with cgutils.if_unlikely(builder, api.c_api_error()):
        builder.ret(api.get_null_object())
    status, result = call_body(context, builder, body, signature, values)
    with cgutils.if_unlikely(builder, status.is_error):
        context.call_conv.raise_error(builder, api, status)
        builder.ret(api.get_null_object())
    builder.ret(api.from_native_return(signature.return_type, result, None))
    return builder.function


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_CALL = ctypes.cast(ctypes.pythonapi.PyObject_Call, ctypes.c_void_p)
_CALLING = immortal(_MethodDef(b"call", _CALL, _METH_VARARGS_AND_KEYWORDS, None))


def builtin_calling(function: Any) -> Any:
    """A built-in function that calls a Python one, for C code that takes no other kind."""
    prototype = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    return prototype(("PyCFunction_NewEx", ctypes.pythonapi))(
        ctypes.addressof(_CALLING), function, None
    )


def builtin_function(name: str, address: int) -> tuple[Any, Any]:
    """A Python function over a wrapper, and the definition that must live as long as it does."""
    definition = _MethodDef(name.encode(), address, _METH_FASTCALL, None)
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
    create = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    return create(ctypes.addressof(definition), None, None), definition
