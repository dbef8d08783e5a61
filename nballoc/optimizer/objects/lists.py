"""A shorter `append`, for a list whose items hold no references.

Numba's also asks whether the list should shrink, and zeroes the spare room, which only references
need. That is so much code that LLVM would not unroll the loop around it.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.cpython import listobj

from nballoc.compiler.language.llvm import WORD
from nballoc.optimizer.arrays.variables import Variables, is_expression
from nballoc.optimizer.objects.errors import has_references

_LEAST_ITEMS, _GROWTH_SHIFT = 8, 2  # as in Numba's


def append(lowerer: Any, variables: Variables, statement: Any) -> Any:
    """None if the statement is of another kind."""
    call, context, builder = statement.value, lowerer.context, lowerer.builder
    method: Any = lowerer.typeof(call.func.name) if is_expression(statement, "call") else None
    if getattr(method, "typing_key", None) != "list.append" or len(call.args) != 1:
        return None
    signature = variables.calltypes[call]
    kind = signature.recvr
    if kind != method.this or has_references(context, kind.dtype):
        return None
    item = lowerer._cast_var(call.args[0], signature.args[0])
    items = listobj.ListInstance(context, builder, kind, lowerer.loadvar(call.func.name))
    last = items.size
    length = builder.add(last, WORD(1))
    with cgutils.if_unlikely(builder, builder.icmp_signed(">", length, items._payload.allocated)):
        _grow(context, builder, items, kind, length)
    items.size = length
    items.setitem(last, item, incref=False)
    return context.get_dummy_value()


def _grow(context: Any, builder: Any, items: Any, kind: Any, length: Any) -> None:
    """The bytes cannot overflow, since most of them exist already."""
    spare = builder.add(builder.lshr(length, WORD(_GROWTH_SHIFT)), WORD(_LEAST_ITEMS))
    capacity, size = builder.add(length, spare), listobj.get_itemsize(context, kind)
    header = context.get_abi_sizeof(context.get_data_type(types.ListPayload(kind))) - size
    nbytes = builder.add(builder.mul(capacity, WORD(size)), WORD(header))
    block = context.nrt.meminfo_varsize_realloc_unchecked(builder, items.meminfo, size=nbytes)
    cgutils.guard_memory_error(context, builder, block, "cannot resize list")
    items._payload.allocated = capacity
