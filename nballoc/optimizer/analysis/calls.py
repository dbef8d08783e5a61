"""What a call can lead to: code that is not in sight, a recursion, or a side effect."""

from collections.abc import Iterable

from nballoc.optimizer.analysis import convention, runtime
from nballoc.optimizer.analysis.flow import closure
from nballoc.optimizer.ir.function import Function, Instruction
from nballoc.optimizer.ir.module import Module
from nballoc.optimizer.markers import SOURCE_SUFFIX

_MEMORY = ("llvm.mem", "llvm.masked.")
_MORE_THAN_A_VALUE = ("atomicrmw", "cmpxchg", "fence", "invoke", "va_arg")
_HINTS = ("llvm.lifetime.", "llvm.assume", "llvm.experimental.noalias.", "llvm.dbg.")


def sources_of(function: Function, value: str, through: Iterable[str]) -> list[str]:
    """The values from which instructions with these opcodes lead to this one."""

    def inputs(each: str) -> list[str]:
        made = function.definitions.get(each)
        if made is None or made.opcode not in through:
            return []
        return made.choices or [made.values[made.opcode == "getelementptr"]]

    return [each for each in closure([value], inputs) if not inputs(each)]


def _targets(call: Instruction) -> list[str]:
    through = "inttoptr", "bitcast", "phi", "select"
    return sources_of(call.block.function, call.pointer_called or "", through)


def cells_called(call: Instruction) -> list[str]:
    """The variables from which an indirect call loads its target. "" stands for another source."""
    loads = map(call.block.function.definitions.get, _targets(call))
    return [
        each.globals[0] if each and each.opcode == "load" and each.globals and not each.uses else ""
        for each in loads
    ] or [""]


def is_opaque(call: Instruction) -> bool:
    """Whether it may run code that is not in sight, as a function value or Python's does."""
    if call.pointer_called is not None:
        is_allocators = all(each.startswith("nballoc.") for each in cells_called(call))
        return not (is_allocators or convention.draws_random_bits(_targets(call), call.values))
    module = Module.of(call.block.function)
    is_left_out = convention.is_numbas_own(call.callee) or call.callee.endswith(SOURCE_SUFFIX)
    is_seen = call.callee in module.functions or is_left_out
    return bool(call.callee) and not is_seen and not runtime.is_known(call.callee)


def recursive_among(functions: list[Function]) -> set[str]:
    """Those that may be on the stack many times at once. The list must have callees first.

    Code that is not in sight may call any function again.
    """
    position = {function.name: at for at, function in enumerate(functions)}
    named = {f.name: [each for each in f.globals if each in position] for f in functions}
    opaque = {each.name for each in functions if any(map(is_opaque, each.calls))}
    if not opaque and all(position[o] < position[name] for name in named for o in named[name]):
        return set()
    reached = {name: closure(others, named.__getitem__) for name, others in named.items()}
    return {name for name, below in reached.items() if name in below or opaque & {name, *below}}


def may_raise(function: Function) -> bool:
    return any(each.values != ["0"] for each in function.exits)


def is_pure(function: Function) -> bool:
    """Whether its result depends only on its arguments, and is all that it writes."""
    module = Module.of(function)
    reached = module.callees_first([function.name])
    return all(_is_pure(module, each) for callee in reached for each in callee.instructions)


def _is_pure(module: Module, instruction: Instruction) -> bool:
    function, callee = instruction.block.function, instruction.callee

    def is_private(address: str) -> bool:
        sources = sources_of(function, address, ("getelementptr", "bitcast", "phi", "select"))
        made = (function.definitions.get(each) for each in sources)
        return all(
            source in (convention.RESULT, convention.EXCEPTION)
            or (definition and definition.opcode == "alloca")
            or module.is_constant(source)
            for source, definition in zip(sources, made, strict=True)
        )

    if instruction.opcode in ("load", "store"):
        return is_private(instruction.values[1])
    if instruction.opcode != "call":
        return instruction.opcode not in _MORE_THAN_A_VALUE
    if callee.startswith(_HINTS):
        return True
    is_intrinsic = callee.startswith("llvm.") and bool(instruction.name and instruction.operands)
    is_allowed = is_intrinsic or callee.startswith(_MEMORY) or runtime.is_mathematical(callee)
    addresses = (each.value for each in instruction.operands if each.is_pointer)
    return (is_allowed or callee in module.functions) and all(map(is_private, addresses))
