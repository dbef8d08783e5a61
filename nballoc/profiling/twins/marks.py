"""Lower a function so that it writes its line's number before each call that may allocate.

The word belongs to the thread. Every exit puts back what it held, which is the caller's line.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from nballoc.compiler.language.llvm import WORD, call
from nballoc.compiler.runtime import object_trampoline
from nballoc.optimizer.analysis.runtime import ALLOCATE
from nballoc.optimizer.lowering.locations import is_numbas
from nballoc.optimizer.markers import LINE_WORD

Numbering = Callable[[str, int], int]  # (filename, line) -> number
TwinOf = Callable[
    [Any], Any
]  # library -> the compile results of its function and its twin, or None

# A mark touches nothing that the function can see, and LLVM is to inline as if it were not there.
# Otherwise `fastmath` would round differently: it fuses a callee's product with its caller's sum.
_UNOBTRUSIVE = ("inaccessiblememonly", "nounwind", "willreturn", '"call-inline-cost"="0"')
_COUNTED = {ALLOCATE, *object_trampoline.SYMBOLS}
_CONSTRUCTORS = ("ctor", "impl")  # Numba's names, for a jitclass and for a structref


def allocates(library: Any) -> bool:
    """Whether it may make an array or an object."""
    return any(each.name in _COUNTED for each in library._get_module_for_linking().functions)


def marking(lowerer: type, number_for: Numbering, twin_of: TwinOf) -> type:
    """A subclass of a lowerer class. Its functions call the twins of their callees."""

    class Marking(lowerer):
        def pre_lower(self) -> None:
            super().pre_lower()
            self._place = self.func_ir.loc
            self._calls: list[tuple[Any, Any]] = []
            emit = self.builder.call

            def emit_and_note(*args: Any, **kws: Any) -> Any:
                self._calls.append((emit(*args, **kws), self._place))
                return self._calls[-1][0]

            self.builder.call = emit_and_note

        def lower_inst(self, inst: Any) -> None:
            if not is_numbas(inst.loc.filename):
                self._place = inst.loc
            super().lower_inst(inst)

        def post_lower(self) -> None:
            del self.builder.call
            libraries = list(filter(allocates, dict.fromkeys(self.library._linking_libraries)))
            names = {
                f.name
                for each in libraries
                for f in each._get_module_for_linking().functions
                if not f.is_declaration
            }
            marked = [pair for pair in self._calls if _may_allocate(pair[0], names)]
            if not _is_constructor(self.func_ir.func_id.func):
                _mark(
                    self.builder.function,
                    [(each, number_for(at.filename, at.line)) for each, at in marked],
                )
            for original, twin in filter(None, map(twin_of, libraries)):
                _redirect(self.module, [each for each, _ in marked], original, twin)
                self.library.add_linking_library(twin.library)
            super().post_lower()

    return Marking


def _is_constructor(function: Any) -> bool:
    """Numba makes these from text. They have no lines, so their caller's line stands."""
    code = function.__code__
    is_text = code.co_filename == "<string>" and "__name__" not in function.__globals__
    return is_text and code.co_name in _CONSTRUCTORS


def _may_allocate(instruction: Any, names: set[str]) -> bool:
    callee = instruction.callee
    if not isinstance(callee, ir.Function):
        return True
    return callee.name in _COUNTED or (callee.name in names and not callee.name.startswith("NRT_"))


def _mark(function: Any, calls: list[tuple[Any, int]]) -> None:
    if not calls:
        return
    builder = ir.IRBuilder()
    builder.position_at_start(function.entry_basic_block)
    outer = call(builder, LINE_WORD, WORD, WORD(0))
    outer.callee.attributes.update(_UNOBTRUSIVE)
    exits = [
        (block.terminator, outer)
        for block in function.blocks
        if isinstance(block.terminator, ir.Ret)
    ]
    for instruction, value in (*((each, WORD(number)) for each, number in calls), *exits):
        builder.position_before(instruction)
        builder.call(outer.callee, [value])


def _redirect(module: Any, calls: list[Any], original: Any, twin: Any) -> None:
    for each in calls:
        if getattr(each.callee, "name", None) == original.fndesc.llvm_func_name:
            name = twin.fndesc.llvm_func_name
            each.replace_callee(
                module.globals.get(name) or ir.Function(module, each.callee.ftype, name)
            )
