"""Free an exception that has arguments from run time, whoever catches it.

Numba puts such an exception into two blocks: its description, and the arguments, with a count on
each reference. Python frees all that when it gets the exception, and an `except` in compiled code
does not. It cannot know the arguments' types. So an optimized `raise` lists the references behind
the description, and says how many there are in a field that Numba only tests for being positive.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from llvmlite import ir as llvm
from numba import types
from numba.core import callconv, cgutils

from nballoc.compiler import patches
from nballoc.compiler.language.llvm import POINTER, WORD, call

_LISTED = 1 << 30  # plus the number of references
_REFERENCE = types.MemInfoPointer(types.byte)
_FORGET = "nballoc.forget_exception"


def _field(builder: Any, description: Any, position: int) -> Any:
    return cgutils.gep(builder, description, 0, position)


def _listed(builder: Any, description: Any, position: Any) -> Any:
    behind = builder.bitcast(builder.gep(description, [WORD(1)]), POINTER.as_pointer())
    return builder.gep(behind, [position])


def list_references(context: Any, builder: Any, references: list[Any]) -> None:
    """For the exception that has just been set, unless that is a lack of memory for it."""
    slot = context.call_conv._get_excinfo_argument(builder.function)
    old = builder.load(slot)
    flag = builder.load(_field(builder, old, callconv.ALLOC_FLAG_IDX))
    with builder.if_then(cgutils.is_not_null(builder, flag)):
        _replace(context, builder, slot, references)


def _replace(context: Any, builder: Any, slot: Any, references: list[Any]) -> None:
    old = builder.load(slot)
    nbytes = context.get_abi_sizeof(callconv.excinfo_t) + 8 * len(references)
    block = context.nrt.allocate_unchecked(builder, WORD(nbytes))
    with builder.if_then(cgutils.is_not_null(builder, block)):
        new = builder.bitcast(block, old.type)
        builder.store(builder.load(old), new)
        flag = _field(builder, new, callconv.ALLOC_FLAG_IDX)
        builder.store(flag.type.pointee(_LISTED + len(references)), flag)
        for position, reference in enumerate(references):
            builder.store(reference, _listed(builder, new, WORD(position)))
        builder.store(new, slot)
        context.nrt.free(builder, builder.bitcast(old, POINTER))


def forget_if_caught(context: Any, builder: Any, status: Any) -> None:
    """A handler can neither look at the exception nor raise it again."""
    is_caught = builder.and_(context.call_conv.check_try_status(builder).in_try, status.is_user_exc)
    with builder.if_then(is_caught):
        builder.call(_forget(context, builder.module), [status.excinfoptr])


def freeing_pythons_objects() -> AbstractContextManager[None]:
    """For Python's wrapper. It boxes the arguments, packs them, and forgets to drop either."""

    def build_and_drop(build: Any, api: Any, pickled: Any, arguments: Any) -> Any:
        exception = build(api, pickled, arguments)
        with cgutils.for_range(api.builder, api.tuple_size(arguments)) as loop:
            api.decref(call(api.builder, "PyTuple_GetItem", api.pyobj, arguments, loop.index))
        api.decref(arguments)
        api.decref(pickled)
        return exception

    convention = callconv.CPUCallConv
    sources = convention.unpack_dynamic_exception, convention.emit_unwrap_dynamic_exception_fn
    is_mended = any("decref" in each.__code__.co_names for each in sources)  # by a later Numba
    return nullcontext() if is_mended else patches.BUILD_EXCEPTION.during(build_and_drop)


def _forget(context: Any, module: Any) -> Any:
    kind = llvm.FunctionType(llvm.VoidType(), [callconv.excinfo_ptr_t])
    function = cgutils.get_or_insert_function(module, kind, _FORGET)
    if not function.is_declaration:
        return function
    function.linkage = "internal"
    function.attributes.add("noinline")
    builder, (description,) = llvm.IRBuilder(function.append_basic_block()), function.args
    flag = builder.sext(builder.load(_field(builder, description, callconv.ALLOC_FLAG_IDX)), WORD)
    with builder.if_then(builder.icmp_signed(">", flag, WORD(0))):
        with cgutils.for_range(builder, builder.sub(flag, WORD(_LISTED))) as loop:
            reference = builder.load(_listed(builder, description, loop.index))
            context.nrt.decref(builder, _REFERENCE, reference)
        context.nrt.free(builder, builder.load(_field(builder, description, callconv.HASH_BUF_IDX)))
        context.nrt.free(builder, builder.bitcast(description, POINTER))
    builder.ret_void()
    return function
