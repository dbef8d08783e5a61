"""A generator's own side. While it is suspended, Numba has two counts on each variable.

What it yields follows Numba's rule, which plain callers rely on. A variable that dies at the
`yield` hands its count over, and one that lives on does not. Python takes a count in both cases.
"""

from typing import Any

from llvmlite import ir as llvm
from numba.core import cgutils, generators, ir

from nballoc.compiler.language.llvm import POINTER
from nballoc.optimizer.lowering.emitter import Typed
from nballoc.optimizer.objects.holdings import after_deletions

FINISHED = -1  # in place of the number of the last `yield`
_OPTIMIZED: set[str] = set()  # the names of their `next`


def index_in(builder: Any, generator: Any) -> Any:
    return cgutils.gep_inbounds(builder, generator, 0, 0)


def finish(builder: Any, generator: Any) -> None:
    index = index_in(builder, generator)
    builder.store(index.type.pointee(FINISHED), index)


def stopped_at(builder: Any, generator: Any, yields: list[int]) -> Any:
    """Whether the generator has last stopped at one of these."""
    index, found = builder.load(index_in(builder, generator)), cgutils.false_bit
    for each in yields:
        found = builder.or_(found, builder.icmp_signed("==", index, index.type(each)))
    return found


def abandon(context: Any, builder: Any, generator: Typed) -> None:
    """Drop the state of a generator, if it is an optimized one. It is finished then."""
    description = context.get_generator_desc(generator.type)
    if description.mangled_name in _OPTIMIZED:
        context.get_generator_impl(generator.type)  # for its library
        function = _abandoning(builder.module, description)
        builder.call(function, [builder.bitcast(generator.value, POINTER)])


def _abandoning(module: Any, description: Any) -> Any:
    kind = llvm.FunctionType(llvm.VoidType(), [POINTER])
    return cgutils.get_or_insert_function(module, kind, f"{description.mangled_name}.abandon")


class Generating(generators.GeneratorLower):
    def lower_next_func(self, lower: Any) -> None:
        super().lower_next_func(lower)
        self._lower_abandoning()
        self._lower_next_for_python(lower.function)
        _OPTIMIZED.add(self.gendesc.mangled_name)

    def lower_finalize_func_body(self, builder: Any, genptr: Any) -> None:
        function = _abandoning(builder.module, self.gendesc)
        builder.call(function, [builder.bitcast(genptr, POINTER)])
        super().lower_finalize_func_body(builder, genptr)

    def _lower_abandoning(self) -> None:
        function = _abandoning(self.lower.module, self.gendesc)
        builder = llvm.IRBuilder(function.append_basic_block())
        generator = builder.bitcast(function.args[0], self.context.get_value_type(self.gentype))
        for index, point in self.geninfo.yield_points.items():
            with builder.if_then(stopped_at(builder, generator, [index])):
                state = {n: self._saved(builder, generator, n) for n in sorted(point.live_vars)}
                self.lower.releasing.consumer.end(builder, state, {}, generator)
                for each in [*state.values()] * 2:
                    self.context.nrt.decref(builder, each.type, each.value)
        finish(builder, generator)
        builder.ret_void()

    def _saved(self, builder: Any, generator: Any, name: str) -> Typed:
        position = self.geninfo.state_vars.index(name)
        slot = cgutils.gep_inbounds(builder, self.get_state_ptr(builder, generator), 0, position)
        kind = self.gentype.state_types[position]
        return Typed(self.context.unpack_value(builder, kind, slot), kind)

    def _lower_next_for_python(self, advance: Any) -> None:
        """Numba's own would free an array that is yielded twice."""
        function = llvm.Function(
            self.lower.module, advance.ftype, ForPython(self.gendesc).llvm_func_name
        )
        builder, kind = llvm.IRBuilder(function.append_basic_block()), self.gentype.yield_type
        status = builder.call(advance, function.args)
        points = self.geninfo.yield_points
        lent = [at for at, each in points.items() if each.inst.value.name in each.live_vars]
        is_lent = stopped_at(builder, function.args[2], lent)
        with builder.if_then(builder.and_(cgutils.is_null(builder, status), is_lent)):
            value = self.context.get_returned_value(builder, kind, builder.load(function.args[0]))
            self.context.nrt.incref(builder, kind, value)
        builder.ret(status)


class ForPython:
    """The description of a generator's `next`, for the wrapper that Python calls."""

    def __init__(self, description: Any) -> None:
        self._description = description
        self.llvm_func_name = f"{description.llvm_func_name}.python"

    def __getattr__(self, name: str) -> Any:
        return getattr(self._description, name)


def handing_over(blocks: dict[int, Any]) -> list[int]:
    """The yields at which a generator, plain or not, gives its caller a count."""
    return [
        each.value.index
        for block in blocks.values()
        for each in block.find_insts(ir.Assign)
        if isinstance(each.value, ir.Yield)
        and each.value.value.name in after_deletions(block.body, each)[0]
    ]
