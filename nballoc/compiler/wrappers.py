"""The thin functions through which C and Python call a compiled body.

Numba's own C wrapper forbids inlining the body, and its Python wrapper packs the arguments into
a tuple and converts each twice. Either would cost more than a fast path itself.
"""

import ctypes
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from nballoc.compiler.llvm import call, immortal

_METH_FASTCALL, _METH_VARARGS_AND_KEYWORDS = 0x80, 0x03
# Where both give a word, the first is the quicker for a number as large as an address.
_TO_WORD = "PyLong_AsLong" if ctypes.sizeof(ctypes.c_long) == 8 else "PyLong_AsLongLong"


def _begin(context: Any, function: Any, prototype: Any) -> tuple[Any, Any]:
    """A builder inside a new wrapper, and the function that calls the body."""
    module = context.create_module("wrapper")
    result, arguments = function.restype, function.argtypes
    body_type = context.call_conv.get_function_type(result, arguments)
    body = ir.Function(module, body_type, function.llvm_func_name)
    wrapper = ir.Function(module, prototype, function.llvm_cfunc_wrapper_name)
    builder = ir.IRBuilder(wrapper.append_basic_block())
    return builder, lambda values: context.call_conv.call_function(
        builder, body, result, arguments, values
    )


def add_c_wrapper(context: Any, library: Any, function: Any, *_: Any) -> None:
    value_type = context.get_value_type
    prototype = ir.FunctionType(value_type(function.restype), map(value_type, function.argtypes))
    builder, call_body = _begin(context, function, prototype)
    _, result = call_body(builder.function.args)
    builder.ret(result)
    library.add_ir_module(builder.module)


def add_python_wrapper(context: Any, library: Any, function: Any, *_: Any) -> None:
    """A METH_FASTCALL function: (self, arguments, count) -> object."""
    pyobject = context.get_argument_type(types.pyobject)
    prototype = ir.FunctionType(pyobject, [pyobject, pyobject.as_pointer(), cgutils.intp_t])
    builder, call_body = _begin(context, function, prototype)
    api, values = context.get_python_api(builder), []
    for position, kind in enumerate(function.argtypes):
        argument = builder.load(builder.gep(builder.function.args[1], [cgutils.intp_t(position)]))
        if kind == types.int64:
            values.append(call(builder, _TO_WORD, cgutils.intp_t, argument))
        else:
            values.append(api.to_native_value(kind, argument).value)
    with cgutils.if_unlikely(builder, api.c_api_error()):
        builder.ret(api.get_null_object())
    status, result = call_body(values)
    with cgutils.if_unlikely(builder, status.is_error):
        context.call_conv.raise_error(builder, api, status)
        builder.ret(api.get_null_object())
    builder.ret(api.from_native_return(function.restype, result, None))
    library.add_ir_module(builder.module)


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
