"""Compute an array into the block of the one that it replaces, in a field or in a variable.

The old array's count must be 1, so that nobody can see its items change. Its shape and strides must
be those of the new one. And the loop must pass the test for overlap that an assignment has.
"""

from collections.abc import Callable, Iterable
from typing import Any

from numba import types
from numba.core import ir

from nballoc.optimizer.arrays.blocks import donor_for
from nballoc.optimizer.arrays.operations import Operation, Role
from nballoc.optimizer.arrays.variables import is_array
from nballoc.optimizer.lowering.arrays import hollow
from nballoc.optimizer.lowering.assignments import Assignments
from nballoc.optimizer.lowering.block import PlannedBlock
from nballoc.optimizer.lowering.emitter import ONE, ZERO, Typed
from nballoc.optimizer.lowering.nodes import Node, Stored
from nballoc.optimizer.objects import fields
from nballoc.optimizer.objects.holdings import after_deletions, copied_by, copies_from, sequel_of
from nballoc.optimizer.reasons import Why

_COMPUTED = "expression", "where", "clip", "updated"
_HOLDERS = fields.INSTANCE | types.List | types.ListType | types.DictType


class UpdatingBlock(PlannedBlock):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._variables = self._graph.variables
        self._stores: dict[Operation, Any] = {}  # the statement that puts the result in a field
        self._uncounted: set[int] = set()  # by the id of the statement that reads a field
        for operation in self._graph:
            if operation.role is Role.PRODUCER and not self._plan.is_fused(operation):
                self._consider(operation)

    def _consider(self, operation: Operation) -> None:
        body, variables, result = self._graph.body, self._variables, operation.result
        _, store = after_deletions(body, operation.statement)
        is_stored = fields.stores_in_field(store, result, variables)
        if not (is_stored and variables.readers[result.name] == [store]):
            return
        self._stores[operation] = store
        gone = set[str]()
        for statement in reversed(body[: self._graph.position(store)]):
            if self._graph.effects.written_by(statement) is None:
                break
            if isinstance(statement, ir.Del):
                gone.add(statement.value)
            elif self._needs_no_count(statement, gone):
                self._uncounted.add(id(statement))

    def _needs_no_count(self, statement: Any, gone: set[str]) -> bool:
        """Its field keeps the array for as long as it is read, and no view of it is made."""
        variables = self._variables
        if not (
            fields.reads_field(statement, variables) and is_array(self._type(statement.target))
        ):
            return False
        owner, name = statement.value.value, statement.target.name
        is_kept = owner.name not in gone and variables.definition(owner)
        is_passing = name in gone and variables.definition(statement.target)
        readers = variables.readers[name]
        return bool(is_kept and is_passing) and all(map(self._graph.effects.makes_array, readers))

    def lower(self, statement: Any, as_numba_does: Callable[[], None]) -> None:
        """A result without a reference is in the field already."""
        if not any(statement is each for each in self._stores.values()):
            super().lower(statement, as_numba_does)
            return
        reference = self._operand.stored(statement.value).fields.meminfo
        with self._emit.builder.if_then(self._emit.compare(reference, "!=", reference.type(None))):
            super().lower(statement, as_numba_does)

    def value_of(self, kind: Any, statement: Any) -> Any:
        if id(statement) not in self._uncounted:
            return super().value_of(kind, statement)
        self._emit.drop(array := Typed(self._lowerer.lower_expr(kind, statement.value), kind))
        uncounted = Stored(self._emit, array).fields
        uncounted.meminfo = uncounted.meminfo.type(None)
        return uncounted._getvalue()

    def _make(self, operation: Operation, kind: Any) -> Any:
        is_usual = operation.name not in _COMPUTED or operation in self._plan.masks or not kind.ndim
        old = None if is_usual or donor_for(operation, self._plan) else self._old(operation, kind)
        if old is None:
            return super()._make(operation, kind)
        emit, arrays, node = self._emit, self._arrays, self._producers.node_for(operation)
        with arrays.hoisting([node], node.shape) as stand_ins:
            with arrays.purpose(Why.UPDATED):
                array = emit.choose(
                    self._may_replace(old, node, kind),
                    lambda: self._taken(old, node, kind),
                    lambda: arrays.allocate(kind, node.shape),
                )
            arrays.fill(Stored(emit, Typed(array, kind)), node, stand_ins, shape=node.shape)
        return array

    def _old(self, operation: Operation, kind: Any) -> Stored | None:
        if store := self._stores.get(operation):
            is_fit = _is_like(fields.type_of(store, self._variables), kind)
            return (
                Stored(self._emit, fields.replaced_by(store, self._emit, self._lowerer))
                if is_fit
                else None
            )
        dying = sequel_of(operation.statement, self._graph.body).dying
        names = copies_from(operation.result.name, self._variables)
        for variable in operation.inputs:
            is_rebound = variable.name in names and variable.name in dying
            if is_rebound and _is_like(self._type(variable), kind) and self._may_get_out(names):
                return self._operand.stored(variable)
        return None

    def _may_get_out(self, names: Iterable[str]) -> bool:
        """Otherwise the function owns the arrays, and reuses their blocks without any test."""
        variables = self._variables
        sources = (copied_by(s) for name in names for s in variables.writers[name])
        related = [*names, *(each.name for each in sources if each)]
        statements = (s for n in related for s in (*variables.readers[n], *variables.writers[n]))
        return any(
            isinstance(variables.type(v), _HOLDERS) for s in statements for v in s.list_vars()
        )

    def _may_replace(self, old: Stored, node: Node, kind: Any) -> Any:
        emit = self._emit
        new = Stored(emit, Typed(hollow(emit, kind, node.shape), kind))
        nbytes = emit.multiply(emit.item_size(kind.dtype), *node.shape)
        conditions = [
            emit.compare(fields.room_in(emit, old.fields, ONE, is_optional=True), "==", nbytes),
            emit.compare(nbytes, ">", ZERO),
            emit.same([*old.shape, *old.strides], [*node.shape, *new.strides]),
            Assignments(emit, self._arrays, lambda *_: False).is_harmless(node, old),
        ]
        return emit.all(conditions)

    def _taken(self, old: Stored, node: Node, kind: Any) -> Any:
        """A field keeps its count. A variable is about to lose its own."""
        context, builder = self._emit.context, self._emit.builder
        array = Stored(self._emit, Typed(hollow(self._emit, kind, node.shape), kind)).fields
        array.data = old.data
        if old.variable:
            array.meminfo = old.fields.meminfo
            context.nrt.incref(builder, kind, array._getvalue())
        return array._getvalue()


def _is_like(old: Any, new: Any) -> bool:
    return type(old) is types.Array and new == old.copy(layout=new.layout)
