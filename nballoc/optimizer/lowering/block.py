"""Carry out the plan of one basic block, statement by statement.

The variable of a fused array holds a hollow one, so Numba's own code can ask for its shape, take
views of it and delete it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from numba import types

from nballoc.optimizer.arrays.blocks import donor_for, is_overwritten
from nballoc.optimizer.arrays.effects import Effects
from nballoc.optimizer.arrays.graph import Graph
from nballoc.optimizer.arrays.operations import SPREADS, Operation, Role, is_fill
from nballoc.optimizer.arrays.passes import operands_of, order_of
from nballoc.optimizer.arrays.plan import Kept, Plan
from nballoc.optimizer.arrays.variables import Variables, is_expression, picks_column
from nballoc.optimizer.linalg.statements import LinearAlgebra
from nballoc.optimizer.lowering.arrays import Arrays, contiguous, hollow, view_of
from nballoc.optimizer.lowering.assignments import Assignments
from nballoc.optimizer.lowering.emitter import TRUE, ZERO, Emitter, Typed
from nballoc.optimizer.lowering.folds import Fold
from nballoc.optimizer.lowering.literals import Literals
from nballoc.optimizer.lowering.nodes import Node, Scalar, Stored
from nballoc.optimizer.lowering.operands import Operands
from nballoc.optimizer.lowering.producers import Producers
from nballoc.optimizer.lowering.reductions import Reductions
from nballoc.optimizer.lowering.scalars import Scalars
from nballoc.optimizer.reasons import Reason, Why


class PlannedBlock:
    def __init__(
        self, lowerer: Any, body: list[Any], variables: Variables, effects: Effects
    ) -> None:
        self._lowerer, self._type = lowerer, variables.type
        self._emit = emit = Emitter(lowerer.context, lowerer.builder)
        self._scalars = Scalars(emit, lowerer)
        self._graph = Graph(body, effects, variables, lowerer.context, self._scalars.is_pure)
        self._plan = Plan(self._graph, bool(lowerer.context.fastmath))
        self._operand = Operands(emit, lowerer, self._graph)
        self._literals = Literals(lowerer, self._graph)
        self._producers = Producers(emit, self._scalars, lowerer, self._operand)
        self._arrays = Arrays(emit, lowerer.library.wishes, self._remark)
        self._algebra = LinearAlgebra(emit, lowerer, variables, self._arrays)
        self._reductions = Reductions(emit, self._arrays)
        self._assignments = Assignments(emit, self._arrays, effects.are_apart)
        self._shared: dict[Operation, tuple[Fold, Any]] = {}  # and whether the shared pass has run

    def lower(self, statement: Any, as_numba_does: Callable[[], None]) -> None:
        """`as_numba_does` lowers the statement, and asks `value_of` for that of an assignment."""
        self._statement, operation = statement, self._graph.at(statement)
        self._remark(*self._why(statement, operation))
        with self._operand.around(statement):
            if operation is None or operation.name not in ("set", "set masked", "nothing"):
                as_numba_does()
            elif operation.name != "nothing":
                self._assign(operation)

    def _remark(self, why: Why, culprit: Any = None) -> None:
        self._lowerer.remark(self._statement, why, culprit)

    def _why(self, statement: Any, operation: Operation | None) -> Kept:
        if operation is not None:
            is_reduction = operation.role is Role.REDUCTION
            return self._plan.kept.get(operation, Kept(Why.AXIS if is_reduction else Why.NONE))
        if is_expression(statement, "call"):
            if isinstance(self._type(statement.value.func), types.Dispatcher):
                return Kept(Why.HELPER)
            if self._graph.variables.callee(statement.value)[1] in ("empty", "empty_like"):
                return Kept(Why.BUFFER)
        return Kept(Why.IMPURE if id(statement) in self._graph.impure else Why.UNKNOWN)

    def value_of(self, kind: Any, statement: Any) -> Any:
        """None leaves the statement to Numba."""
        operation = self._graph.at(statement)
        if operation is None:
            literal = self._literals.lower(kind, statement)
            return self._algebra.lower(kind, statement) if literal is None else literal
        if operation.role is Role.VIEW:
            return self._view(operation)
        if operation.role is Role.PRODUCER:
            is_fused = self._plan.is_fused(operation)
            return self._fuse(operation, kind) if is_fused else self._make(operation, kind)
        if operation.role is Role.REDUCTION:
            return self._reduce(operation, kind)
        return self._update(operation)

    # Views and producers.

    def _view(self, operation: Operation) -> Any:
        """Numba's own statement raises the errors. An alias shares its array's node."""
        value = self._lowerer.as_numba_does(operation)
        is_same = self._type(operation.inputs[0]) == self._type(operation.result)
        if self._plan.is_fused(operation) or (operation.name == "alias" and is_same):
            self._operand.give(self._producers.node_for(operation))
        return value

    def _fuse(self, operation: Operation, kind: Any) -> Any:
        self._operand.give(node := self._producers.node_for(operation))
        start, end = self._graph.place(operation), self._plan.last_read(operation)
        for variable in operation.inputs + operation.in_memory:
            if not self._operand.is_fused(variable):
                self._operand.hold(variable, start, end)
        self._lowerer.note(Reason.FUSED, self._emit.multiply(*node.shape))
        return hollow(self._emit, kind, node.shape)

    def _make(self, operation: Operation, kind: Any) -> Any:
        if is_overwritten(operation, self._plan):
            return self._arrays.allocate(kind, self._producers.node_for(operation).shape)
        if is_fill(operation) or operation.name == "arange" or self._is_plain_copy(operation):
            return None  # Numba has `memset` and `memcpy`
        node, donor = self._producers.node_for(operation), donor_for(operation, self._plan)
        return self._arrays.make(node, kind, donor and self._operand.stored(donor))

    def _is_plain_copy(self, operation: Operation) -> bool:
        if operation.name != "copy" or self._operand.is_fused(operation.inputs[0]):
            return False
        return bool(self._type(operation.inputs[0]).is_contig)

    # Reductions.

    def _reduce(self, operation: Operation, kind: Any) -> Any:
        emit, name, (variable,) = self._emit, operation.name, operation.inputs
        is_alone = operation not in self._plan.passes
        if name in ("any", "all") and is_alone and not self._operand.is_fused(variable):
            return None  # Numba stops at the first item that decides
        node, order = self._operand(variable), order_of(operation, self._graph)
        if operation.axis is not None:
            if name.startswith("arg"):
                has_items = emit.compare(node.shape[operation.axis], "!=", ZERO)
                emit.refuse_unless(has_items, partial(self._lowerer.as_numba_does, operation))
            return self._reductions.along(name, node, operation.axis, order, kind)
        of_nothing = partial(self._lowerer.call_with_zeros, operation.statement.value)
        if name in SPREADS:
            kinds = self._lowerer.type_of_mean(self._type(variable)), kind
            return self._reductions.spread(name, node, order, kinds, of_nothing)
        if is_alone:
            self._reductions.run([fold := self._fold(operation)], [node], order)
            return fold.answer(of_nothing)
        if operation not in self._shared:
            self._share_pass(self._plan.passes[operation], node, order)
        fold, is_done = self._shared[operation]
        for holds in emit.cases(is_done):
            if not holds:
                self._reductions.run([fold], [node], order, is_rare=True)
        return fold.answer(of_nothing)

    def _fold(self, reduction: Operation) -> Fold:
        item, result = self._type(reduction.inputs[0]).dtype, self._type(reduction.result)
        return Fold(self._emit, reduction.name, item, result)

    def _share_pass(self, members: list[Operation], first: Node, order: str) -> None:
        """It runs if all have one shape. Otherwise each has a loop of its own, where it stands."""
        emit, is_done = self._emit, TRUE
        others, fits = self._early_nodes(members)
        if len({frozenset(operands_of(each, self._graph)) for each in members}) > 1:
            is_done = emit.all([*fits, *(emit.same(each.shape, first.shape) for each in others)])
        folds = list(map(self._fold, members))
        for holds in emit.cases(is_done, True):
            if holds:
                self._reductions.run(folds, [first, *others], order)
        for member, fold in zip(members, folds, strict=True):
            self._shared[member] = fold, is_done

    def _early_nodes(self, members: list[Operation]) -> tuple[list[Node], list[Any]]:
        """What the later members will read, and the conditions under which nothing will raise."""
        graph, fits, early = self._graph, list[Any](), dict[str, Node]()

        def operand(variable: Any) -> Node:
            made = graph.variables.definition(variable)
            if (graph.position(made) or 0) <= graph.place(members[0]):
                return self._operand(variable)
            if not (maker := graph.at(made)):
                return Scalar(self._emit.constant(made.value.value, self._type(variable)))
            if variable.name not in early:
                early[variable.name] = producers.node_for(maker)
            return early[variable.name]

        producers = Producers(self._emit, self._scalars, self._lowerer, operand, fits)
        return [operand(each.inputs[0]) for each in members[1:]], fits

    # Assignments.

    def _assign(self, operation: Operation) -> None:
        emit, statement, (variable,) = self._emit, operation.statement, operation.in_memory
        source = self._operand(statement.value)
        if isinstance(source, Scalar):
            source = self._scalars.cast(source, self._graph.variables.calltypes[statement].args[2])
        if operation.name == "set masked":
            target, mask = self._operand.stored(variable), self._operand(operation.inputs[0])
            self._assignments.set_masked(target, mask, source, partial(self._unfused, operation))
        else:
            array, index = map(self._lowerer.typed, (variable, operation.arguments["index"]))
            target = Stored(emit, view := view_of(emit, array, index), variable)
            target.is_column = picks_column(array.type, index.type)
            self._assignments.set(target, source)
            emit.drop(view)

    def _update(self, operation: Operation) -> Any:
        update = operation.statement.value
        target = self._operand.stored(update.lhs)
        updated = self._scalars.updated(update, target, self._operand(update.rhs))
        # The order matters only where items share memory. This is Numba's.
        is_by_column = getattr(self._type(update.rhs), "layout", "") == "F"
        order = target.type.layout if target.type.is_contig else "F" if is_by_column else "C"
        self._assignments.update(target, updated, order, partial(self._unfused, operation))
        self._lowerer.incref(target.type, target.array.value)
        return target.array.value

    def _unfused(self, operation: Operation) -> None:
        """Make the arrays after all, and let Numba's statement have them."""
        made = {}
        with self._arrays.purpose(Why.ASSIGNED):
            for variable in filter(self._operand.is_fused, operation.inputs):
                kind, node = self._type(variable), self._operand(variable)
                whole = contiguous(kind)
                made[variable.name] = Typed(self._arrays.make(node, whole, is_rare=True), kind)
        result = self._lowerer.as_numba_does(operation, {k: v.value for k, v in made.items()})
        for each in made.values():
            self._emit.drop(each)
        if result is not None:
            self._emit.drop(Typed(result, self._type(operation.result)))
