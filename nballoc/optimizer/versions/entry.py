"""The code that finds the version for a call, and asks for one that is missing.

It has a table of keys and addresses, which only grows. An entry's address is written after its key,
so a reader needs no lock. The general function runs if there is no version, for whatever reason.

Asking runs Python code, during which other threads may run. So only a wrapper calls this entry, at
a point where they could run anyway. Other compiled code calls the general function.
"""

import hashlib
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import callconv, cgutils

from nballoc.compiler.building.caching import source_digest
from nballoc.compiler.language.llvm import POINTER, WORD, call
from nballoc.optimizer.markers import VERSIONS
from nballoc.optimizer.versions.keys import Caller
from nballoc.optimizer.versions.template import Template

MOST_VERSIONS = 8
SUFFIX = ".versioned"
SERVER = "nballoc.optimizer.versions.server"
PROTOCOL = source_digest("compiler", "optimizer")  # a cached caller may hold another version's

_INT, _VOID = ir.IntType(32), ir.VoidType()
_NO_VERSION = _INT(-100)  # a status that Numba does not have
_FAILED = WORD(1)  # in place of an address
_ALL_FLAGS = _INT(-1)  # of floating-point exceptions


def digest_of(packed: bytes) -> str:
    return hashlib.sha256(PROTOCOL.encode() + packed).hexdigest()[:24]


def call_from_gufunc(
    original: Callable[..., Any], wrapper: Any, builder: Any, pyapi: Any, kernel: Any, args: Any
) -> Any:
    """The wrapper of a gufunc, or of a parallel loop, calls the entry if its kernel has one."""
    name = kernel.name + SUFFIX
    if any(each.name == name for each in wrapper.library._get_module_for_linking().functions):
        kernel = cgutils.get_or_insert_function(builder.module, kernel.ftype, name)
    return original(wrapper, builder, pyapi, kernel, args)


def text_of(template: Template, prototype: Any, caller: Caller) -> str:
    """A module that defines the root's name with `SUFFIX`."""
    module = ir.Module()
    versions = _Entry(module, template, prototype, caller).function
    function = ir.Function(module, prototype, template.root + SUFFIX)
    builder = ir.IRBuilder(function.append_basic_block())
    status = builder.call(versions, function.args)
    with builder.if_then(builder.icmp_signed("!=", status, _NO_VERSION)):
        builder.ret(status)
    builder.ret(builder.call(ir.Function(module, prototype, template.root), function.args))
    return str(module)


class _Entry:
    def __init__(self, module: Any, template: Template, prototype: Any, caller: Caller) -> None:
        self._module, self._template, self._caller = module, template, caller
        self._packed = template.packed()
        self._name = VERSIONS + digest_of(self._packed)
        self._key_type = ir.IntType(64 * -(-len(template.key) // 8))
        row = ir.LiteralStructType([self._key_type, WORD])
        self._table = self._variable("table", ir.ArrayType(row, MOST_VERSIONS)(None))
        self._taken = self._variable("taken", WORD(0))
        self._find = self._define("find", WORD, [self._key_type], self._emit_find)
        self._ask = self._define("ask", WORD, [self._key_type], self._emit_ask)
        self._ask.attributes.add("cold")
        self._ask.attributes.add("noinline")
        self.function = ir.Function(module, prototype, self._name)
        self.function.linkage = "linkonce_odr"
        if caller is Caller.PARALLEL_LOOP:  # the function around the loop must know it by name
            self.function.attributes.add("noinline")
        self._emit_call(ir.IRBuilder(self.function.append_basic_block()))

    def _emit_call(self, builder: Any) -> None:
        key, is_wanted = self._key_in(builder)
        with builder.if_then(builder.not_(is_wanted)):
            builder.ret(_NO_VERSION)
        address = cgutils.alloca_once_value(builder, builder.call(self._find, [key]))
        with builder.if_then(cgutils.is_null(builder, builder.load(address)), likely=False):
            builder.store(builder.call(self._ask, [key]), address)
        with builder.if_then(cgutils.is_null(builder, builder.load(address)), likely=False):
            builder.ret(callconv.RETCODE_EXC)
        with builder.if_then(builder.icmp_unsigned("==", builder.load(address), _FAILED)):
            builder.ret(_NO_VERSION)
        version = builder.inttoptr(builder.load(address), self.function.ftype.as_pointer())
        builder.ret(builder.call(version, self.function.args))

    def _key_in(self, builder: Any) -> tuple[Any, Any]:
        """It has a byte for each part. Also returns whether any size is small."""
        key, is_wanted = self._key_type(0), cgutils.false_bit
        for at, part in enumerate(self._template.key):
            value = self.function.args[part.position]
            is_small = builder.icmp_unsigned("<", builder.sub(value, WORD(1)), WORD(part.most))
            byte = builder.zext(builder.select(is_small, value, WORD(0)), self._key_type)
            key = builder.or_(key, builder.shl(byte, self._key_type(8 * at)))
            is_wanted = builder.or_(is_wanted, is_small) if part.is_size else is_wanted
        return key, is_wanted

    def _emit_find(self, builder: Any, key: Any) -> None:
        """Returns 0 if it is missing, and the table has room."""
        with cgutils.for_range(builder, WORD(MOST_VERSIONS)) as loop:
            key_at, address_at = self._row(builder, loop.index)
            address = builder.load_atomic(address_at, "acquire", 8)
            with builder.if_then(cgutils.is_null(builder, address)):
                builder.ret(address)
            with builder.if_then(builder.icmp_unsigned("==", builder.load(key_at), key)):
                builder.ret(address)
        builder.ret(_FAILED)

    def _emit_ask(self, builder: Any, key: Any) -> None:
        """Returns 0 if Python has raised. NumPy must not see the flags that compiling raises."""
        flags, answer = (cgutils.alloca_once_value(builder, each) for each in (WORD(0), _FAILED))
        call(builder, "fegetexceptflag", _INT, flags, _ALL_FLAGS)
        state = call(builder, "PyGILState_Ensure", _INT)
        with builder.if_then(cgutils.is_null(builder, call(builder, "PyErr_Occurred", POINTER))):
            builder.store(self._served(builder, key), answer)
        call(builder, "PyGILState_Release", _VOID, state)
        call(builder, "fesetexceptflag", _INT, flags, _ALL_FLAGS)
        builder.ret(builder.load(answer))

    def _served(self, builder: Any, key: Any) -> Any:
        """Cached code may run in a process that has not imported the server."""
        answer = cgutils.alloca_once_value(builder, _FAILED)
        modules = call(builder, "PyImport_GetModuleDict", POINTER)
        server = call(builder, "PyDict_GetItemString", POINTER, modules, self._string(SERVER))
        with builder.if_then(cgutils.is_not_null(builder, server)):
            result = self._call_server(builder, server, key)
            with builder.if_else(cgutils.is_null(builder, result)) as (has_raised, has_answered):
                with has_raised:
                    builder.store(self._after_error(builder), answer)
                with has_answered:
                    address = call(builder, "PyLong_AsVoidPtr", POINTER, result)
                    call(builder, "Py_DecRef", _VOID, result)
                    address = builder.ptrtoint(address, WORD)
                    is_none = cgutils.is_null(builder, address)
                    builder.store(builder.select(is_none, _FAILED, address), answer)
        with builder.if_then(cgutils.is_not_null(builder, builder.load(answer))):
            self._insert(builder, key, builder.load(answer))
        return builder.load(answer)

    def _call_server(self, builder: Any, server: Any, key: Any) -> Any:
        anything = ir.FunctionType(_VOID, [])
        imports = [ir.Function(self._module, anything, name) for name in self._template.imports]
        table = ir.ArrayType(anything.as_pointer(), len(imports))(imports)
        addresses = [
            self._variable("template", cgutils.make_bytearray(self._packed), is_constant=True),
            self._variable("imports", table, is_constant=True),
            cgutils.alloca_once_value(builder, key),
        ]
        words = [WORD(len(self._packed)), *(builder.ptrtoint(each, WORD) for each in addresses)]
        prototype = ir.FunctionType(POINTER, [POINTER] * 3, var_arg=True)
        method = ir.Function(self._module, prototype, "PyObject_CallMethod")
        strings = map(self._string, ("serve", "snnnn", PROTOCOL))
        return builder.call(method, [server, *strings, *words])

    def _after_error(self, builder: Any) -> Any:
        """Such as Ctrl-C. A parallel loop cannot be left, so there it is raised after the call."""
        if self._caller is not Caller.PARALLEL_LOOP:
            return WORD(0)
        thread = call(builder, "PyThread_get_thread_ident", WORD)
        error = call(builder, "PyErr_Occurred", POINTER)
        call(builder, "PyThreadState_SetAsyncExc", _INT, thread, error)
        call(builder, "PyErr_Clear", _VOID)
        return _FAILED

    def _insert(self, builder: Any, key: Any, address: Any) -> None:
        """Another thread may have asked for the same key meanwhile."""
        with builder.if_then(cgutils.is_null(builder, builder.call(self._find, [key]))):
            at = builder.atomic_rmw("add", self._taken, WORD(1), "monotonic")
            with builder.if_then(builder.icmp_unsigned("<", at, WORD(MOST_VERSIONS))):
                key_at, address_at = self._row(builder, at)
                builder.store(key, key_at)
                builder.store_atomic(address, address_at, "release", 8)

    def _row(self, builder: Any, at: Any) -> list[Any]:
        return [builder.gep(self._table, [WORD(0), at, _INT(field)]) for field in range(2)]

    def _define(self, name: str, result: Any, kinds: list[Any], emit: Callable[..., None]) -> Any:
        function = ir.Function(self._module, ir.FunctionType(result, kinds), f"{name}.{self._name}")
        function.linkage = "internal"
        emit(ir.IRBuilder(function.append_basic_block()), *function.args)
        return function

    def _variable(self, name: str, value: Any, *, is_constant: bool = False) -> Any:
        name = self._module.get_unique_name(f"{name}.{self._name}")
        variable = ir.GlobalVariable(self._module, value.type, name)
        variable.linkage, variable.initializer = "private", value
        variable.global_constant = is_constant
        return variable

    def _string(self, text: str) -> Any:
        value = cgutils.make_bytearray(text.encode() + b"\0")
        return self._variable("text", value, is_constant=True).bitcast(POINTER)
