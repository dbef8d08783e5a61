"""Decide which arrays of a block are fused into their readers, and say why each other one is kept.

A fused array is never made. Its shape is found, and its errors are raised, where its statement
stands. Its items are computed later, by each loop that reads them. Two invariants make that safe.

1. Computing an item has no effect and cannot raise, so nobody can tell when or how often it runs.
2. From its statement to its last loop, nothing writes to memory that it reads.

The rest is economy. As in XLA, the readers are decided before what they read, so that the cost of
computing an array again is known. A second walk, from the front, may then object to some choices.
Each objection keeps one more array, and the two walks repeat until there is none.
"""

from typing import Any, NamedTuple

from numba import types

from nballoc.optimizer.arrays import costs
from nballoc.optimizer.arrays.graph import Graph
from nballoc.optimizer.arrays.operations import SPREADS, Operation, Role, is_fill
from nballoc.optimizer.arrays.passes import shared_passes
from nballoc.optimizer.reasons import Why

_LONGEST_CHAIN = 48  # statements in one loop, which bounds the time to compile it
_ELEMENTWISE = "alias", "expression", "where", "clip", "astype", "copy", "updated"


class Kept(NamedTuple):
    why: Why
    culprit: Any = None  # a statement


class Use(NamedTuple):
    """One evaluation of an array's items."""

    loop: Operation  # the statement whose loop does it
    path: tuple[Any, ...] = ()  # the views on the way, which move the items to other indices
    number: int = 0  # of the pass, for a statement that takes two


class Plan:
    def __init__(self, graph: Graph, has_fastmath: bool) -> None:
        self.graph, self._has_fastmath = graph, has_fastmath
        self._objections: dict[Operation, Kept] = {}
        self._costs = costs.of_all(graph)
        self.passes = shared_passes(graph)  # for each reduction in one: all of them, in order
        self._decide()
        while self._object():
            self._decide()

    def is_fused(self, operation: Operation | None) -> bool:
        return operation in self.uses

    def fused_makers(self, reader: Operation) -> list[Operation]:
        return list(filter(self.is_fused, self.graph.makers(reader)))

    def last_read(self, operation: Operation) -> int:
        """The position of the last statement that computes this one's items."""
        return self._last.get(operation, self.graph.place(operation))

    # From the back.

    def _decide(self) -> None:
        self.kept: dict[Operation, Kept] = {}
        self.uses: dict[Operation, set[Use]] = {}  # of those that are fused
        self._last: dict[Operation, int] = {}
        for operation in reversed(list(self.graph)):
            if operation in self._costs:
                readers = self.graph.item_readers(operation.result)
                kept = self._objections.get(operation) or self._obstacle_among(readers, operation)
                kept = kept or self._fuse(operation, [self.graph.at(each) for each in readers])
                if kept:
                    self.kept[operation] = kept

    def _obstacle_among(self, statements: list[Any], operation: Operation) -> Kept | None:
        graph, result = self.graph, operation.result
        if not graph.variables.definition(result):
            return Kept(Why.LATER)
        for statement in statements:
            reader = graph.at(statement)
            if (graph.position(statement) or 0) <= graph.place(operation):
                return Kept(Why.LATER, statement)
            if not reader or result not in reader.inputs or result in reader.in_memory:
                return Kept(Why.READER, statement)
            if reader.role is Role.VIEW and not self.is_fused(reader):
                return self.kept.get(reader, Kept(Why.READER, statement))
            if is_fill(operation) and "shape" in operation.arguments and reader.name != "updated":
                return Kept(Why.BUFFER)
        return None

    def _fuse(self, operation: Operation, readers: list[Any]) -> Kept | None:
        uses = {use for reader in readers for use in self.uses_by(reader, operation.result)}
        start = self.graph.place(operation)
        last = max(map(self.last_read, readers), default=start)
        if operation.role is Role.PRODUCER:
            arrays = [*operation.inputs, *operation.in_memory]
            if writer := self.graph.first_write(start, last, arrays):
                return Kept(Why.WRITE, writer)
            cost = self._costs[operation]
            if not cost.may_repeat(len(uses)):
                return Kept(Why.REPEATED)
            # Two copies of `a * b + c` could round differently, and `x - x.max()` be positive.
            if self._has_fastmath and cost.rounds and len({use[::2] for use in uses}) > 1:
                return Kept(Why.ROUNDING)
        self.uses[operation], self._last[operation] = uses, last
        return None

    def uses_by(self, reader: Operation, variable: Any) -> set[Use]:
        """How often, and where, a reader needs the items of one of its inputs."""
        own = self.uses.get(reader)
        if own is None:
            own = {Use(self.passes.get(reader, [reader])[0])}
        if reader.name in SPREADS:
            return own | {use._replace(number=1) for use in own}
        if reader.name == "mask" and variable == reader.arguments["mask"]:
            counted = (use for use in own if use.loop.role is Role.PRODUCER)  # to find the length
            return own | {use._replace(number=1) for use in counted}
        if reader.name == "outer":
            sides = [key for key, each in reader.arguments.items() if each == variable]
            return {use._replace(path=(*use.path, reader, k)) for use in own for k in sides}
        if reader.name in ("index", "transpose", "gather"):
            return {use._replace(path=(*use.path, reader)) for use in own}
        return own

    # From the front.

    def _object(self) -> bool:
        """Returns whether the decisions have to be made again."""
        before = len(self._objections), len(self.passes), len(list(self.graph))
        self.masks: dict[Operation, Any] = {}  # the variable that selects each one's items
        self._lengths: dict[Operation, int] = {}
        self._depths: dict[Operation, int] = {}
        self._held: dict[Operation, dict[str, Any]] = {}  # the arrays that each keeps alive
        self._allocations = [at for at, s in enumerate(self.graph.body) if self._allocates(s)]
        for operation in self.graph:
            self._check_masks(operation)
            if operation.role is Role.VIEW and not self.fused_makers(operation):
                self.uses.pop(operation, None)  # it is a view of memory
            elif self.is_fused(operation) and (kept := self._objection_to(operation)):
                self._objections[operation] = kept
                del self.uses[operation]
        self._check_passes()
        return before != (len(self._objections), len(self.passes), len(list(self.graph)))

    def _objection_to(self, operation: Operation) -> Kept | None:
        graph, makers = self.graph, self.fused_makers(operation)
        if operation in self.masks:  # its length is known only after a loop
            readers = graph.variables.readers[operation.result.name]
            if len(readers) > len(graph.item_readers(operation.result)):
                return Kept(Why.LENGTH)
        length = (operation.role is Role.PRODUCER) + sum(self._lengths[each] for each in {*makers})
        depth = max((self._depths[each] for each in makers), default=0) + 2
        depth += (
            costs.depth_of(operation.statement.value.expr) if operation.name == "expression" else 0
        )
        if length > _LONGEST_CHAIN or (depth > costs.DEEPEST and makers):
            return Kept(Why.LONG)
        fused = [each.result for each in makers]
        stored = [v for v in operation.inputs + operation.in_memory if v not in fused]
        bases = (graph.base_of(each)[0] for each in stored)
        held = {each.name: each for each in bases}
        for maker in makers:
            held |= self._held[maker]
        start, last = graph.place(operation), self.last_read(operation)
        if at := max((at for at in self._allocations if start < at < last), default=0):
            dead = [v for v in held.values() if min(graph.deletions.get(v.name, [at])) < at]
            if sum(not graph.effects.is_callers(each) for each in dead) > 1:
                return Kept(Why.MEMORY, graph.body[at])
        self._lengths[operation], self._depths[operation] = length, depth
        self._held[operation] = held
        return None

    def _allocates(self, statement: Any) -> bool:
        fused = self.is_fused(self.graph.at(statement))
        return not fused and self.graph.effects.may_allocate(statement)

    def _check_masks(self, reader: Operation) -> None:
        """The items that a mask selects can meet only those that the same mask selects."""
        makers = self.fused_makers(reader)
        masked = [each for each in makers if each in self.masks]
        masks = {self.masks[each] for each in masked}
        is_alone = len(masks) == 1 and len(masked) == len(reader.inputs)
        if reader.name == "set masked":
            source = reader.arguments["source"]
            is_known = masks == {self._name_of(reader.arguments["index"], reader)}
            if isinstance(self.graph.variables.type(source), types.Array):
                is_alone = is_known and [each.result for each in masked] == [source]
                if not is_alone:
                    self.graph.drop(reader)
            else:
                is_alone = False
        elif reader.role is not Role.REDUCTION and reader.name not in _ELEMENTWISE:
            is_alone = False
        if is_alone:
            self.masks[reader] = masks.pop()
            return
        for each in masked:
            self._objections[each] = Kept(Why.MASK, reader.statement)
        if reader.name == "mask":
            self.masks[reader] = self._name_of(reader.arguments["mask"], reader)

    def _name_of(self, mask: Any, reader: Operation) -> Any:
        """Its first name in this block. A variable that is assigned twice equals no other."""
        while (maker := self.graph.maker(mask, reader)) and maker.name == "alias":
            mask = maker.inputs[0]
        return mask.name if self.graph.variables.definition(mask) else reader

    def _check_passes(self) -> None:
        """All that the later reductions of a pass read must be fused, or exist when it runs."""
        for members in {each[0]: each for each in self.passes.values()}.values():
            first, *others = members
            fit = [each for each in others if self._can_join(each, first)]
            if fit != others:
                for each in members:
                    del self.passes[each]
                self.passes.update((each, [first, *fit]) for each in [first, *fit] if fit)

    def _can_join(self, member: Operation, first: Operation) -> bool:
        def is_ready(reader: Operation) -> bool:
            later = [m for m in self.graph.makers(reader) if self.graph.place(m) > start]
            return all((self.is_fused(m) or m.name == "alias") and is_ready(m) for m in later)

        start = self.graph.place(first)
        return self.masks.get(member) == self.masks.get(first) and is_ready(member)
