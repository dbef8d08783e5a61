"""What Python cannot say: views of raw addresses, atomics and bit counts."""

import platform
import sys
from collections.abc import Callable
from functools import partial
from operator import getitem, setitem
from typing import Annotated, Any

import numpy as np
from llvmlite import binding, ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import box, intrinsic, lower_builtin, models, register_model

from nballoc.kernels.compiler import symbol_pointer
from nballoc.kernels.wrappers import call

_WORD = ir.IntType(64)
_BYTE = ir.IntType(8)
_POINTER = _BYTE.as_pointer()
_MACHINE = platform.machine() if sys.platform == "linux" else "other"
_THREAD_SYMBOL, _FS = "nballoc.thread", 257  # LLVM's number for the segment's address space
HAS_CYCLE_COUNTER = platform.machine() == "x86_64"  # elsewhere it may need privileges

SCRAMBLE = 0x2545F4914F6CDD1D  # an odd multiplier that spreads the bits of a small number

Emitter = Callable[..., Any]


def _lowered(signature: Any, emit: Emitter) -> Any:
    """What an `@intrinsic` returns, for code that needs only the builder and the arguments."""

    def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
        value = emit(builder, *args)
        return context.get_dummy_value() if signature.return_type == types.void else value

    return signature, codegen


# Views of raw addresses.


def record_at(dtype: np.dtype[Any]) -> Any:
    """Make the function `address -> record`."""

    @intrinsic
    def view(_: Any, address: Any) -> Any:
        record = from_dtype(dtype)
        pointer = ir.ArrayType(_BYTE, dtype.itemsize).as_pointer()
        return _lowered(record(types.int64), lambda builder, at: builder.inttoptr(at, pointer))

    return view


def record_named(symbol: str, dtype: np.dtype[Any]) -> Any:
    """Make the function `() -> record` for a record that was registered as a symbol."""

    @intrinsic
    def view(_: Any) -> Any:
        pointer = ir.ArrayType(_BYTE, dtype.itemsize).as_pointer()
        return _lowered(
            from_dtype(dtype)(),
            lambda builder: builder.bitcast(symbol_pointer(builder, symbol), pointer),
        )

    return view


def build_array(
    context: Any, builder: Any, kind: Any, address: Any, shape: list[Any], meminfo: Any
) -> Any:
    """A contiguous array of type `kind`, which takes over one reference to `meminfo` (or 0)."""
    array = context.make_array(kind)(context, builder)
    itemsize = _WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
    step = 1 if kind.layout == "F" else -1
    strides, stride = [], itemsize
    for extent in shape[::step]:
        strides.append(stride)
        stride = builder.mul(stride, extent)
    context.populate_array(
        array,
        data=builder.inttoptr(address, array.data.type),
        shape=shape,
        strides=strides[::step],
        itemsize=itemsize,
        meminfo=builder.inttoptr(meminfo, array.meminfo.type),
    )
    return array._getvalue()


class _Table(types.Array):
    """An array in which a negative index does not count from the end, which saves a test."""

    def __init__(self, item: Any) -> None:
        super().__init__(item, 1, "C", name=f"table({item})")


register_model(_Table)(models.ArrayModel)


def _index_unsigned(operation: Any, context: Any, builder: Any, signature: Any, args: Any) -> Any:
    table, position, *value = signature.args
    plain = signature.return_type(types.Array(table.dtype, 1, "C"), types.uint64, *value)
    unsigned = context.cast(builder, args[1], position, types.uint64)
    return context.get_function(operation, plain)(builder, [args[0], unsigned, *args[2:]])


lower_builtin(getitem, _Table, types.Integer)(partial(_index_unsigned, getitem))
lower_builtin(setitem, _Table, types.Integer, types.Any)(partial(_index_unsigned, setitem))


def array_at(dtype: np.dtype[Any]) -> Any:
    """Make the function `(address, length) -> array`."""

    @intrinsic
    def view(_: Any, address: Any, length: Any) -> Any:
        kind = _Table(from_dtype(dtype))

        def codegen(context: Any, builder: Any, _: Any, args: Any) -> Any:
            return build_array(context, builder, kind, args[0], [args[1]], _WORD(0))

        return kind(types.int64, types.int64), codegen

    return view


words_at = array_at(np.dtype(np.int64))
bytes_at = array_at(np.dtype(np.uint8))


@intrinsic
def address_of(_: Any, record: Any) -> Any:
    return _lowered(types.int64(record), lambda builder, at: builder.ptrtoint(at, _WORD))


@intrinsic
def scratch(_: Any) -> Any:
    """The address of two words on the stack, for a C function to write to."""
    return _lowered(types.int64(), lambda b: b.ptrtoint(cgutils.alloca_once(b, _WORD, 2), _WORD))


@intrinsic
def prefetch(_: Any, record: Any) -> Any:
    """Start to load a record. Only for reading, since several threads may ask for the same."""

    def emit(builder: Any, at: Any) -> None:
        for_writing, keep_close, is_data = map(ir.IntType(32), (0, 3, 1))
        pointer = builder.bitcast(at, _POINTER)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, for_writing, keep_close, is_data)

    return _lowered(types.void(record), emit)


@intrinsic
def call_pointer(_: Any, function: Any, first: Any, second: Any, third: Any) -> Any:
    """Call a C function of up to three words. In the C conventions, one too many does no harm."""

    def emit(builder: Any, function: Any, *words: Any) -> Any:
        prototype = ir.FunctionType(_WORD, [_WORD] * 3)
        return builder.call(builder.inttoptr(function, prototype.as_pointer()), words)

    return _lowered(types.int64(*[types.int64] * 4), emit)


@intrinsic
def fill_bytes(_: Any, address: Any, byte: Any, count: Any) -> Any:
    def emit(builder: Any, address: Any, byte: Any, count: Any) -> None:
        cgutils.memset(builder, builder.inttoptr(address, _POINTER), count, byte)

    return _lowered(types.void(types.int64, types.uint8, types.int64), emit)


@intrinsic
def move_bytes(_: Any, target: Any, source: Any, count: Any) -> Any:
    def emit(builder: Any, target: Any, source: Any, count: Any) -> None:
        ends = [builder.inttoptr(each, _POINTER) for each in (target, source)]
        cgutils.raw_memmove(builder, *ends, count, 1)

    return _lowered(types.void(types.int64, types.int64, types.int64), emit)


# Atomics, on a named int64 field of a record.


def _atomic(result: Any, record: Any, field: Any, operands: int, emit: Emitter) -> Any:
    offset = record.offset(field.literal_value)

    def on_field(builder: Any, base: Any, _: Any, *values: Any) -> Any:
        return emit(builder, cgutils.get_record_member(builder, base, offset, _WORD), *values)

    return _lowered(result(record, field, *[types.int64] * operands), on_field)


@intrinsic(prefer_literal=True)
def atomic_load(_: Any, record: Any, field: Any) -> Any:
    return _atomic(types.int64, record, field, 0, lambda b, at: b.load_atomic(at, "acquire", 8))


@intrinsic(prefer_literal=True)
def atomic_store(_: Any, record: Any, field: Any, value: Any) -> Any:
    return _atomic(
        types.void, record, field, 1, lambda b, at, v: b.store_atomic(v, at, "release", 8)
    )


@intrinsic(prefer_literal=True)
def atomic_add(_: Any, record: Any, field: Any, value: Any) -> Any:
    """Add, and return the earlier value."""
    return _atomic(
        types.int64, record, field, 1, lambda b, at, v: b.atomic_rmw("add", at, v, "acq_rel")
    )


@intrinsic(prefer_literal=True)
def compare_and_swap(_: Any, record: Any, field: Any, old: Any, new: Any) -> Any:
    def emit(builder: Any, at: Any, old: Any, new: Any) -> Any:
        return builder.extract_value(builder.cmpxchg(at, old, new, "acq_rel", "acquire"), 1)

    return _atomic(types.boolean, record, field, 2, emit)


@intrinsic
def compiler_fence(_: Any) -> Any:
    """Stop the compiler, but not the processor, from moving memory accesses past this point."""
    return _lowered(types.void(), _fence)


class _SingleThreadFence(ir.Instruction):
    """llvmlite writes this instruction's scope in a form that LLVM does not read."""

    def descr(self, buffer: list[str]) -> None:
        buffer.append('fence syncscope("singlethread") seq_cst\n')


def _fence(builder: Any) -> None:
    builder._insert(_SingleThreadFence(builder.block, ir.VoidType(), "fence", ()))


@intrinsic
def thread_identity(_: Any) -> Any:
    """A number, never 0, that no other living thread has."""

    def emit(builder: Any) -> Any:
        if _MACHINE == "x86_64":
            return _read_thread_segment(builder)
        name = "llvm.thread.pointer" if _MACHINE == "aarch64" else "pthread_self"
        return builder.ptrtoint(call(builder, name, _POINTER), _WORD)

    return _lowered(types.int64(), emit)


def _read_thread_segment(builder: Any) -> Any:
    """The word at %fs:0, which is what `llvm.thread.pointer` reads.

    LLVM moves that call out of a loop only if every round makes it, and a constant always. A
    symbol cannot have the address 0, so this one stands a word lower.
    """
    words = builder.module.globals.get(_THREAD_SYMBOL)
    if words is None:
        words = ir.GlobalVariable(builder.module, ir.ArrayType(_WORD, 2), _THREAD_SYMBOL, _FS)
        words.global_constant, words.align = True, 8
    return builder.load(builder.gep(words, [_WORD(0), _WORD(1)]), align=8)


binding.add_symbol(_THREAD_SYMBOL, 2**64 - 8)


@intrinsic
def cycles(_: Any) -> Any:
    """The processor's time-stamp counter."""
    return _lowered(types.int64(), lambda builder: call(builder, "llvm.readcyclecounter", _WORD))


# Integers.


@intrinsic
def index(_: Any, value: Any) -> Any:
    """The low 32 bits, unsigned: indexing with them needs no test for a negative index."""
    return _lowered(types.uint32(types.uint32), lambda builder, value: value)


@intrinsic
def below(_: Any, value: Any, bound: Any) -> Any:
    """`0 <= value < bound` in one comparison, for a bound that is not negative."""
    signature = types.boolean(types.int64, types.int64)
    return _lowered(signature, lambda builder, *both: builder.icmp_unsigned("<", *both))


@intrinsic
def highest_bit(_: Any, word: Any) -> Any:
    def emit(builder: Any, word: Any) -> Any:
        return builder.xor(builder.ctlz(word, cgutils.true_bit), _WORD(63))

    return _lowered(types.int64(types.int64), emit)


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    return _lowered(types.int64(types.int64), lambda b, word: b.cttz(word, cgutils.true_bit))


@intrinsic
def bit_count(_: Any, word: Any) -> Any:
    return _lowered(types.int64(types.int64), lambda builder, word: builder.ctpop(word))


@intrinsic
def likely(_: Any, condition: Any) -> Any:
    def emit(builder: Any, condition: Any) -> Any:
        return call(builder, "llvm.expect.i1", condition.type, condition, cgutils.true_bit)

    return _lowered(types.boolean(types.boolean), emit)


# Pins, on their way to Python.


class _OwnedPinType(types.Integer):
    def __init__(self) -> None:
        super().__init__("owned_pin", 64, True)

    def can_convert_from(self, _: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Integer) else None


register_model(_OwnedPinType)(models.IntegerModel)


@box(_OwnedPinType)
def _box_pin(_: Any, address: Any, c: Any) -> Any:
    result = cgutils.alloca_once(c.builder, c.pyapi.pyobj)
    with c.builder.if_else(cgutils.is_null(c.builder, address)) as (null, pinned):
        with null:
            c.builder.store(c.pyapi.make_none(), result)
        with pinned:
            meminfo = c.builder.inttoptr(address, _POINTER)
            c.builder.store(c.pyapi.nrt_meminfo_as_pyobject(meminfo), result)
    return c.builder.load(result)


# Reaches Python as a buffer that holds one reference to the pin, or as None. The reference is
# never a bare number there, so Ctrl-C cannot leak it.
OwnedPin = Annotated[Any, _OwnedPinType()]

Pair = Annotated[tuple[int, int], types.UniTuple(types.int64, 2)]
