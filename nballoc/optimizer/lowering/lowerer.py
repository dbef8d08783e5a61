"""Numba's lowering, in which `block.py` takes over the statements that have a plan."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from numba.core import ir, ir_utils, lowering
from numba.core.errors import new_error_context  # type: ignore[attr-defined]
from numba.core.unsafe import eh
from numba.parfors.parfor_lowering import ParforLower

from nballoc.compiler import patches
from nballoc.optimizer.arrays.helpers import Helpers
from nballoc.optimizer.arrays.operations import Operation
from nballoc.optimizer.arrays.variables import Variables, is_expression
from nballoc.optimizer.lowering.assignments import marked_overlap
from nballoc.optimizer.lowering.block import PlannedBlock
from nballoc.optimizer.lowering.emitter import Typed
from nballoc.optimizer.lowering.locations import Locating
from nballoc.optimizer.lowering.loops import loop_metadata
from nballoc.optimizer.objects.appending import Appending
from nballoc.optimizer.objects.comprehensions import Comprehensions
from nballoc.optimizer.objects.exceptions import freeing_pythons_objects
from nballoc.optimizer.objects.fields import FieldEffects
from nballoc.optimizer.objects.generators import ForPython, Generating
from nballoc.optimizer.objects.lists import append, unrolled_latches
from nballoc.optimizer.objects.methods import Methods
from nballoc.optimizer.objects.releasing import Releasing
from nballoc.optimizer.objects.updates import UpdatingBlock
from nballoc.optimizer.reasons import Why


class _Fusing(ParforLower):
    GeneratorLower = Generating

    def init(self) -> None:
        super().init()
        typemap, calltypes = self.fndesc.typemap, self.fndesc.calltypes
        helpers = Helpers(self.context, typemap, calltypes)
        self._bodies = {
            id(block): self._with_helpers(block, helpers) for block in self.blocks.values()
        }
        self.places.update(helpers.places)
        self._variables = variables = Variables(list(self._bodies.values()), typemap, calltypes)
        self._effects = FieldEffects(variables)
        bodies = {label: self._bodies[id(block)] for label, block in self.blocks.items()}
        tries = {label for label, block in self.blocks.items() if self._is_in_try(block)}
        self.releasing = Releasing(self, bodies, tries, variables)
        self._lists = Comprehensions(self, variables, self.releasing.holdings)
        self._latches = unrolled_latches(self)
        self._unrolling = {
            each: loop_metadata(self.module, {"unroll.full": None})
            for each in self._latches.values()
        }
        self._may_fold = not (tries or self.generator_info)
        self._planned: PlannedBlock | None = None
        self._stand_ins: dict[str, Any] = {}  # for the values of variables

    def _with_helpers(self, block: Any, helpers: Helpers) -> list[Any]:
        if self._is_in_try(block):
            return list(block.body)
        made = {each.target.name for each in block.body if is_expression(each, "arrayexpr", "call")}
        return [each for statement in block.body for each in helpers.expanded(statement, made)]

    def _is_in_try(self, block: Any) -> bool:
        """There, Numba runs on after an error until the block ends."""
        calls = block.find_exprs("call")
        callees = (
            ir_utils.guard(ir_utils.get_definition, self.func_ir, each.func) for each in calls
        )
        return any(isinstance(c, ir.Global) and c.value is eh.exception_check for c in callees)

    def lower_function_body(self) -> Any:
        with patches.DECLARE_CALLEE.during(Methods(self).declare):
            return super().lower_function_body()

    def lower_block(self, block: Any) -> None:
        self.pre_block(block)
        self._body = body = self._bodies[id(block)]
        self._planned = None
        if not self._is_in_try(block):
            self._planned = UpdatingBlock(self, body, self._variables, self._effects)
        for statement in body:
            self.loc = statement.loc
            with new_error_context('lowering "{inst}" at {loc}', inst=statement, loc=self.loc):
                self.releasing.lower(statement, partial(self.lower_inst, statement))
        if id(block) in self._latches:
            self.builder.block.terminator.set_metadata(
                "llvm.loop", self._unrolling[self._latches[id(block)]]
            )
        self.post_block(block)

    def lower_inst(self, inst: Any) -> None:
        with patches.OVERLAP_TEST.intercepting(self.builder, self._overlap):
            if self._planned and id(inst) in self._variables.blocks:
                self._planned.lower(inst, lambda: ParforLower.lower_inst(self, inst))
                return
            if hasattr(self.builder, "_in_try_block"):
                self.remark(inst, Why.TRY)
            super().lower_inst(inst)

    def lower_assign(self, ty: Any, inst: Any) -> Any:
        values = self._values_of(ty, inst) if id(inst) in self._variables.blocks else ()
        value = next((each for each in values if each is not None), None)
        return super().lower_assign(ty, inst) if value is None else value

    def _values_of(self, kind: Any, statement: Any) -> Iterator[Any]:
        """Each way to lower an assignment gives None, and emits nothing, if it does not apply."""
        if self._may_fold:
            yield self._lists.value_of(kind, statement)
        yield append(self, self._variables, statement)
        if self._planned:
            held = self.releasing.holdings.before(statement)
            yield Appending(self, self._variables, self._body, statement).value(held)
            yield self._planned.value_of(kind, statement)

    def create_cpython_wrapper(self, release_gil: bool = False) -> None:
        if self.genlower:
            self.genlower.gendesc = ForPython(self.genlower.gendesc)
        with freeing_pythons_objects():
            super().create_cpython_wrapper(release_gil)

    def _overlap(self, emit: Any, start: Any, _: Any, other_start: Any, __: Any) -> Any:
        return marked_overlap(self.builder, emit(), start, other_start)

    def loadvar(self, name: str) -> Any:
        return self._stand_ins[name] if name in self._stand_ins else super().loadvar(name)

    # For `block.py`.

    def typed(self, variable: Any) -> Typed:
        return Typed(self.loadvar(variable.name), self._variables.type(variable))

    def as_numba_does(self, operation: Operation, values: dict[str, Any] | None = None) -> Any:
        return self.with_stand_ins(operation.statement, values or {})

    def with_stand_ins(self, statement: Any, values: dict[str, Any]) -> Any:
        """Emit a statement, with these values for some variables. Gives its result, if any."""
        self._stand_ins = values
        try:
            if isinstance(statement, ir.Assign):
                return super().lower_assign(self.typeof(statement.target.name), statement)
            super().lower_inst(statement)
            return None
        finally:
            self._stand_ins = {}

    def call_with_zeros(self, call: Any) -> Any:
        """Numba's answer for an array without items."""
        signature = self.fndesc.calltypes[call]
        kinds = [signature.recvr, *signature.args] if signature.recvr else signature.args
        emit = self.context.get_function(self.typeof(call.func.name), signature)
        return emit(self.builder, list(map(self.context.get_constant_null, kinds)))

    def type_of_mean(self, array: Any) -> Any:
        typing = self.context.typing_context
        return typing.resolve_function_type(
            typing.resolve_getattr(array, "mean"), (), {}
        ).return_type


def lowerer_for(given: type) -> type:
    """A pipeline's own class may give a statement another meaning, so under it nothing is fused."""
    base = _Fusing if given in (lowering.Lower, ParforLower) else given
    return type("Lowerer", (Locating, base), {})
