"""Atomic operations on a named int64 field of a record, and fences.

A load acquires, a store releases, and the other two do both. docs/architecture.md has the
argument that this is enough on a processor that reorders accesses.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nballoc.compiler.language.llvm import WORD, Emitter, lowered
from nballoc.compiler.language.split_records import SplitRecord


def _atomic(result: Any, record: Any, field: Any, operands: int, emit: Emitter) -> Any:
    def on_field(builder: Any, base: Any, _: Any, *values: Any) -> Any:
        if isinstance(record, SplitRecord):
            at = record.pointer(builder, base, field.literal_value, WORD)
        else:
            at = cgutils.get_record_member(builder, base, record.offset(field.literal_value), WORD)
        return emit(builder, at, *values)

    return lowered(result(record, field, *[types.int64] * operands), on_field)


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
    return lowered(types.void(), _fence)


@intrinsic
def processor_fence(_: Any) -> Any:
    """Stop both the compiler and the processor."""
    return lowered(types.void(), lambda builder: builder.fence("seq_cst"))


@intrinsic
def acquire_release_fence(_: Any) -> Any:
    """Like `processor_fence`, but a later load may pass an earlier store. It is free on x86."""
    return lowered(types.void(), lambda builder: builder.fence("acq_rel"))


class _SingleThreadFence(ir.Instruction):
    """llvmlite writes this instruction's scope in a form that LLVM does not read."""

    def descr(self, buffer: list[str]) -> None:
        buffer.append('fence syncscope("singlethread") seq_cst\n')


def _fence(builder: Any) -> None:
    builder._insert(_SingleThreadFence(builder.block, ir.VoidType(), "fence", ()))
