"""Numba's lowering, with the statements that `patterns.py` finds replaced."""

import itertools
import operator
from functools import partial
from typing import Any

from numba import types
from numba.core import ir, lowering
from numba.np import arrayobj
from numba.parfors.parfor_lowering import ParforLower

from nballoc.compiler import patches
from nballoc.compiler.language.llvm import WORD
from nballoc.optimizer.lowering import assignments, reductions
from nballoc.optimizer.lowering.expressions import Expression
from nballoc.optimizer.lowering.locations import Locating
from nballoc.optimizer.lowering.patterns import Fusion, Patterns, index_of, is_expression
from nballoc.optimizer.reasons import Reason


class _Fusing(ParforLower):
    """A variable whose array or list is not made holds zeros, which Numba can delete as ever."""

    def init(self) -> None:
        super().init()
        self._patterns = Patterns(self.blocks, self.fndesc.typemap)
        self._body: list[Any] = []
        self._deferred: dict[int, tuple[Fusion, Expression, Any]] = {}  # by id of the consumer
        self._literals: dict[str, Any] = {}  # the items of each list that is not made

    def pre_block(self, block: Any) -> None:
        super().pre_block(block)
        # Inside `try`, Numba runs on after an error until the block ends.
        self._body = [] if hasattr(self.builder, "_in_try_block") else block.body
        for statement in self._body:
            if is_expression(statement, "call"):
                lists = self._patterns.literal_lists(statement, self._body)
                self._literals.update((each.target.name, None) for each in lists)

    def lower_inst(self, inst: Any) -> None:
        with patches.OVERLAP_TEST.intercepting(self.builder, self._overlap):
            if not isinstance(inst, ir.SetItem | ir.StaticSetItem):
                super().lower_inst(inst)
            elif id(inst) in self._deferred:
                self._set_items(inst)
            elif not self._patterns.stores_itself(inst, self._body):
                super().lower_inst(inst)

    def lower_assign(self, ty: Any, inst: Any) -> Any:
        if id(inst) in self._deferred:
            return self._consume(ty, inst)
        if self._body and self._patterns.is_plain_expression(inst):
            source = Expression(self, partial(super().lower_assign, ty, inst))
            if not source.may_wait or source.type != ty:
                return self.context.cast(self.builder, source.as_numba_does(), source.type, ty)
            source.begin()
            fusion = self._patterns.fusion(inst, self._body)
            if fusion is None:
                array = source.materialize()
                source.end()
                return array
            self._deferred[id(fusion.consumer)] = fusion, source, inst
            self.note(Reason.FUSED if fusion.reduction else Reason.ASSIGNED, source.size)
        elif inst.target.name in self._literals:
            self._literals[inst.target.name] = [self._item(each, ty) for each in inst.value.items]
        elif is_expression(inst, "call") and self._is_literal(inst.value.args[:1]):
            return self._literal_array(ty, inst.value)
        else:
            return super().lower_assign(ty, inst)
        return self.context.get_constant_null(ty)

    def _overlap(self, emit: Any, start: Any, _: Any, other_start: Any, __: Any) -> Any:
        return assignments.marked_overlap(self.builder, emit(), start, other_start)

    def _consume(self, ty: Any, inst: Any) -> Any:
        """A reduction, or an operation in place."""
        fusion, source, producer = self._deferred.pop(id(inst))
        as_numba_does = partial(super().lower_assign, ty, inst)
        if fusion.reduction:  # the variable holds an array of no items
            kind = self.fndesc.calltypes[inst.value].return_type
            of_nothing = partial(self.lower_call, kind, inst.value)
            result = reductions.reduce(self, fusion.reduction, source, kind, of_nothing)
        else:
            kind, result = self.typeof(inst.value.lhs.name), self.loadvar(inst.value.lhs.name)
            unfused = partial(
                self._with_array, source, producer, lambda: self.decref(ty, as_numba_does())
            )
            assignments.assign(self, source, (kind, result), inst.value.fn, unfused)
            self.incref(kind, result)
        return self.context.cast(self.builder, result, kind, ty)

    def _set_items(self, inst: Any) -> None:
        _, source, producer = self._deferred.pop(id(inst))
        variables = inst.target, index_of(inst)
        kinds = [self.typeof(each.name) for each in variables]
        arguments = [self.loadvar(each.name) for each in variables]
        if isinstance(kinds[1], types.EllipsisType):  # older Numbas read one only from a tuple
            kinds[1] = types.Tuple([types.ellipsis])
            arguments[1] = self.context.make_tuple(self.builder, kinds[1], arguments[1:])
        signature = self.context.typing_context.resolve_function_type(operator.getitem, kinds, {})
        casts = map(partial(self.context.cast, self.builder), arguments, kinds, signature.args)
        view = self.context.get_function(operator.getitem, signature)(self.builder, list(casts))
        unfused = partial(self._with_array, source, producer, partial(super().lower_inst, inst))
        assignments.assign(self, source, (signature.return_type, view), None, unfused)
        self.decref(signature.return_type, view)

    def _with_array(self, source: Expression, producer: Any, lower_consumer: Any) -> None:
        """Make the array after all, and have its variable hold it while the consumer runs."""
        location, name = self.builder.debug_metadata, producer.target.name
        self.mark(producer.loc)
        array = source.materialize()
        source.end()
        self.builder.debug_metadata = location
        self.storevar(array, name)
        lower_consumer()
        if name in self._blk_local_varmap:  # `storevar` drops the reference of any other
            self.decref(source.type, array)
        self.storevar(self.context.get_constant_null(source.type), name)

    def _is_literal(self, variables: list[Any]) -> bool:
        return any(self._literals.get(each.name) for each in variables)

    def _item(self, variable: Any, owner: Any) -> Any:
        """An inner list, or a number as the list would hold it."""
        if self._is_literal([variable]):
            return self._literals[variable.name]
        return self._cast_var(variable, owner.dtype), owner.dtype

    def _literal_array(self, kind: Any, expression: Any) -> Any:
        context, builder = self.context, self.builder
        result = self.fndesc.calltypes[expression].return_type
        items, shape = self._literals[expression.args[0].name], []
        while isinstance(items[0], list):
            shape.append(len(items[0]))
            items = list(itertools.chain.from_iterable(items))
        shape.insert(0, len(self._literals[expression.args[0].name]))
        array = arrayobj._empty_nd_impl(context, builder, result, [WORD(each) for each in shape])
        for position, (value, item_type) in enumerate(items):
            item = context.cast(builder, value, item_type, result.dtype)
            arrayobj.store_item(
                context, builder, result, item, builder.gep(array.data, [WORD(position)])
            )
        return context.cast(builder, array._getvalue(), result, kind)


def lowerer_for(given: type) -> type:
    """A pipeline's own class may give a statement another meaning, so under it nothing is fused."""
    base = _Fusing if given in (lowering.Lower, ParforLower) else given
    return type("Lowerer", (Locating, base), {})
