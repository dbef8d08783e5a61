"""Drop what the variables hold when a function ends. After an error, Numba leaves all of it."""

from collections.abc import Iterable
from typing import Any

from llvmlite import ir as llvm
from numba import types
from numba.core import cgutils

from nballoc.optimizer.analysis.convention import SUCCESSES
from nballoc.optimizer.analysis.runtime import ALLOCATE_INSTANCE
from nballoc.optimizer.lowering.emitter import Typed
from nballoc.optimizer.markers import RELEASE


def has_references(context: Any, kind: Any) -> bool:
    return bool(context.data_model_manager[kind].contains_nrt_meminfo())


def references_in(context: Any, builder: Any, values: Iterable[Typed]) -> list[Any]:
    found = (context.nrt.get_meminfos(builder, each.type, each.value) for each in values)
    return [reference for pairs in found for _, reference in pairs]


def release(builder: Any, references: list[Any]) -> None:
    """The marker leaves it to the analysis which of these are counted at all."""
    if references:
        kind = llvm.FunctionType(llvm.VoidType(), [], var_arg=True)
        marker = cgutils.get_or_insert_function(builder.module, kind, RELEASE)
        marker.attributes.update(["nomerge", "nounwind"])  # a phi would join unrelated webs
        builder.call(marker, references)


def held_references(lowerer: Any, names: Iterable[str]) -> list[Any]:
    """Only an array's first field is loaded, since long functions have many such loads."""
    builder, references = lowerer.builder, []
    for name in sorted(names):
        if type(kind := lowerer.typeof(name)) is types.Array:
            references.append(builder.load(cgutils.gep(builder, lowerer.getvar(name), 0, 0)))
        else:
            value = Typed(lowerer.loadvar(name), kind)
            references += references_in(lowerer.context, builder, [value])
    return references


class ErrorExits:
    """Those of the code that a builder emits from now on."""

    def __init__(self, builder: Any) -> None:
        self._builder, self._first = builder, builder.block
        self._blocks, self._instructions = (
            len(builder.function.blocks),
            len(builder.block.instructions),
        )

    def _new_blocks(self) -> list[Any]:
        return [self._first, *self._builder.function.blocks[self._blocks :]]

    def join(self) -> Any:
        """Lead them all to a new block, and go there. Gives the status to return, or None."""
        exits = [each.terminator for each in self._new_blocks() if _is_error(each.terminator)]
        if not exits:
            return None
        self._builder.position_at_end(self._builder.append_basic_block("raising"))
        status = self._builder.phi(exits[0].return_value.type)
        for exit_ in exits:
            block = exit_.parent
            block.instructions.remove(exit_)
            block.terminator = None
            llvm.IRBuilder(block).branch(self._builder.block)
            status.add_incoming(exit_.return_value, block)
        return status

    def new_instances(self) -> list[Any]:
        """Those that were allocated before any branch, as a jitclass does before `__init__`."""
        own = self._first.instructions[self._instructions :]
        calls = (each for each in own if isinstance(each, llvm.CallInstr))
        return [each for each in calls if getattr(each.callee, "name", "") == ALLOCATE_INSTANCE]


def _is_error(terminator: Any) -> bool:
    if not isinstance(terminator, llvm.Ret):
        return False
    return str(getattr(terminator.return_value, "constant", "")) not in SUCCESSES
