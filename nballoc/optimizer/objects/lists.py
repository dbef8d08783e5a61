"""A shorter `append`, for a list whose items hold no references, and short loops around it.

Numba's also asks whether the list should shrink, and zeroes the spare room, which only references
need. Even without that, LLVM would not unroll the loop around it unless it is told to.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.analysis import compute_cfg_from_blocks
from numba.cpython import listobj

from nballoc.compiler.language.llvm import WORD
from nballoc.optimizer.arrays.variables import Variables, is_expression
from nballoc.optimizer.objects.errors import has_references

_LEAST_ITEMS, _GROWTH_SHIFT = 8, 2  # as in Numba's
_MOST_ROUNDS, _MOST_UNROLLED_STATEMENTS = 9, 800


def _is_append(lowerer: Any, statement: Any) -> bool:
    method = lowerer.typeof(statement.value.func.name) if is_expression(statement, "call") else None
    return getattr(method, "typing_key", None) == "list.append"


def unrolled_latches(lowerer: Any) -> dict[int, int]:
    """The header, by the id of each block that ends a round of a short loop that fills a list.

    Such a loop goes over a tuple, as of offsets to neighbours, and makes nothing else. LLVM
    warns if it cannot count the rounds, as in a generator or where the iterator has a name.
    """
    blocks, kinds = lowerer.blocks, lowerer.fndesc.typemap.items()
    names = [name for name, kind in kinds if isinstance(kind, types.UniTupleIter)]
    if not names or lowerer.generator_info or not all(name.startswith("$") for name in names):
        return {}
    lengths = {
        label: lowerer.typeof(step.value.name).container.count
        for label, block in blocks.items()
        for step in block.find_exprs("iternext")
        if step.value.name in names
    }
    loops, latches = compute_cfg_from_blocks(blocks).loops(), dict[int, int]()
    for header in lengths.keys() & loops.keys():
        labels, rounds = loops[header].body, lengths[header]
        body = [each for label in labels for each in blocks[label].body]
        is_short = rounds <= _MOST_ROUNDS and rounds * len(body) <= _MOST_UNROLLED_STATEMENTS
        if is_short and (labels & loops.keys()) == {header} and _only_appends(lowerer, body):
            ends = (blocks[each] for each in labels)
            latches |= {id(e): header for e in ends if header in e.terminator.get_targets()}
    return latches


def _only_appends(lowerer: Any, body: list[Any]) -> bool:
    made = (each.target for each in body if is_expression(each, "call", "arrayexpr", "build_list"))
    called = (each.value.func for each in body if is_expression(each, "call"))
    return (
        any(_is_append(lowerer, each) for each in body)
        and not any(has_references(lowerer.context, lowerer.typeof(each.name)) for each in made)
        and not any(isinstance(lowerer.typeof(each.name), types.Dispatcher) for each in called)
    )


def append(lowerer: Any, variables: Variables, statement: Any) -> Any:
    """None if the statement is of another kind."""
    call, context, builder = statement.value, lowerer.context, lowerer.builder
    if not _is_append(lowerer, statement) or len(call.args) != 1:
        return None
    signature = variables.calltypes[call]
    kind = signature.recvr
    if kind != variables.type(call.func) or has_references(context, kind.dtype):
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
