"""Records, arrays and bytes at raw addresses, for compiled code."""

from functools import partial
from operator import getitem, setitem
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model

from nballoc.compiler.language import llvm
from nballoc.compiler.language.arrays import build_array
from nballoc.compiler.language.llvm import BYTE, POINTER, WORD, lowered


def record_at(dtype: np.dtype[Any]) -> Any:
    """Make the function `address -> record`."""

    @intrinsic
    def view(_: Any, address: Any) -> Any:
        record = from_dtype(dtype)
        pointer = ir.ArrayType(BYTE, dtype.itemsize).as_pointer()
        return lowered(record(types.int64), lambda builder, at: builder.inttoptr(at, pointer))

    return view


def global_record(symbol: str, dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """A zeroed record for the whole process: Python's array of it, and compiled code's getter."""
    table = llvm.immortal(np.frombuffer(bytearray(dtype.itemsize), dtype))  # no hook may serve it
    llvm.define_symbol(symbol, table.ctypes.data)

    @intrinsic
    def view(_: Any) -> Any:
        pointer = ir.ArrayType(BYTE, dtype.itemsize).as_pointer()
        return lowered(
            from_dtype(dtype)(),
            lambda builder: builder.bitcast(llvm.symbol_pointer(builder, symbol), pointer),
        )

    return table, view


class TableType(types.Array):
    """An array in which a negative index does not count from the end, which saves a test."""

    def __init__(self, item: Any) -> None:
        super().__init__(item, 1, "C", name=f"table({item})")


register_model(TableType)(models.ArrayModel)


def _index_unsigned(operation: Any, context: Any, builder: Any, signature: Any, args: Any) -> Any:
    table, position, *value = signature.args
    plain = signature.return_type(types.Array(table.dtype, 1, "C"), types.uint64, *value)
    unsigned = context.cast(builder, args[1], position, types.uint64)
    return context.get_function(operation, plain)(builder, [args[0], unsigned, *args[2:]])


lower_builtin(getitem, TableType, types.Integer)(partial(_index_unsigned, getitem))
lower_builtin(setitem, TableType, types.Integer, types.Any)(partial(_index_unsigned, setitem))


def array_at(dtype: np.dtype[Any]) -> Any:
    """Make the function `(address, length) -> array`."""

    @intrinsic
    def view(_: Any, address: Any, length: Any) -> Any:
        kind = TableType(from_dtype(dtype))

        def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
            return build_array(context, builder, kind, args[0], [args[1]], WORD(0))

        return kind(types.int64, types.int64), codegen

    return view


words_at = array_at(np.dtype(np.int64))
bytes_at = array_at(np.dtype(np.uint8))


@intrinsic
def address_of(_: Any, record: Any) -> Any:
    return lowered(types.int64(record), lambda builder, at: builder.ptrtoint(at, WORD))


@intrinsic
def scratch(_: Any) -> Any:
    """The address of sixteen words on the stack, for a C function to write to."""
    return lowered(types.int64(), lambda b: b.ptrtoint(cgutils.alloca_once(b, WORD, 16), WORD))


@intrinsic
def call_pointer(_: Any, function: Any, first: Any, second: Any, third: Any) -> Any:
    """Call a C function of up to three words. In the C conventions, one too many does no harm."""

    def emit(builder: Any, function: Any, *words: Any) -> Any:
        prototype = ir.FunctionType(WORD, [WORD] * 3)
        return builder.call(builder.inttoptr(function, prototype.as_pointer()), words)

    return lowered(types.int64(*[types.int64] * 4), emit)


@intrinsic
def fill_bytes(_: Any, address: Any, byte: Any, count: Any) -> Any:
    def emit(builder: Any, address: Any, byte: Any, count: Any) -> None:
        cgutils.memset(builder, builder.inttoptr(address, POINTER), count, byte)

    return lowered(types.void(types.int64, types.uint8, types.int64), emit)


@intrinsic
def move_bytes(_: Any, target: Any, source: Any, count: Any) -> Any:
    def emit(builder: Any, target: Any, source: Any, count: Any) -> None:
        ends = [builder.inttoptr(each, POINTER) for each in (target, source)]
        cgutils.raw_memmove(builder, *ends, count, 1)

    return lowered(types.void(types.int64, types.int64, types.int64), emit)
