"""The nodes of one block's variables, and the references that keep their memory alive."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import ir

from nballoc.optimizer.arrays.graph import Graph
from nballoc.optimizer.arrays.variables import is_array, is_parallel_loop
from nballoc.optimizer.lowering.emitter import ONE, Emitter, Typed
from nballoc.optimizer.lowering.nodes import Node, Scalar, Stored


class Operands:
    def __init__(self, emit: Emitter, lowerer: Any, graph: Graph) -> None:
        self._emit, self._lowerer, self._graph = emit, lowerer, graph
        self._nodes: dict[str, Node] = {}  # by variable
        self._next: Node | None = None  # for the variable that is being assigned
        self._held: dict[tuple[str, int], tuple[Typed, int]] = {}  # each until a position

    def __call__(self, variable: Any) -> Node:
        """Call this outside any branch, since an array's node is kept for later statements."""
        if variable.name not in self._nodes:
            typed = self._lowerer.typed(variable)
            if not is_array(typed.type):
                return Scalar(typed)
            node = self._nodes[variable.name] = Stored(self._emit, typed, variable)
            node.is_column = self._graph.variables.is_column(variable)
            for axis in self._graph.variables.unit_axes(variable):
                node.shape[axis] = ONE
        return self._nodes[variable.name]

    def stored(self, variable: Any) -> Stored:
        node = self(variable)
        assert isinstance(node, Stored)
        return node

    def is_fused(self, variable: Any) -> bool:
        return not isinstance(self._nodes.get(variable.name), Stored | None)

    def give(self, node: Node) -> None:
        """To the variable that the current statement assigns."""
        self._next = node

    def hold(self, variable: Any, start: int, end: int) -> None:
        """Keep its memory between two positions. The views of one array share a reference."""
        key = self._graph.base_of(variable)[0].name, start
        if key not in self._held and not self._graph.stays_alive(variable, start, end):
            self._held[key] = (held := self._lowerer.typed(variable)), end
            self._lowerer.incref(held.type, held.value)

    @contextmanager
    def around(self, statement: Any) -> Iterator[None]:
        """The block lowers the statement."""
        blocks, held = self._emit.builder.function.blocks, [each for each, _ in self._held.values()]
        earlier, self._next = len(blocks), None
        yield
        self._drop_before_errors(blocks[earlier:], held)
        for key, (each, end) in list(self._held.items()):
            if end == self._graph.position(statement):
                self._emit.drop(each)
                del self._held[key]
        is_assignment = isinstance(statement, ir.Assign)
        if is_assignment and self._next:
            self._nodes[statement.target.name] = self._next
        elif is_assignment:
            self._nodes.pop(statement.target.name, None)
        # A generator loads its variables anew, and a parallel loop may assign any.
        if is_parallel_loop(statement) or (is_assignment and isinstance(statement.value, ir.Yield)):
            self._nodes.clear()

    def _drop_before_errors(self, blocks: list[Any], held: list[Typed]) -> None:
        """Numba would have freed these by now, so an error must not leak them."""
        builder = self._emit.builder
        current = builder.block
        for block in blocks if held else ():
            if block.terminator is not None and block.terminator.opname == "ret":
                builder.position_before(block.terminator)
                for each in held:
                    self._emit.drop(each)
                builder.position_at_end(current)
