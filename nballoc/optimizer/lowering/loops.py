"""The loops over nodes, and what lets LLVM turn them into vector code.

Numba's arrays do not tell LLVM whether their rows are contiguous, nor whether they are broadcast.
So each row has a dense loop, in which every stride is a constant, and a plain one for all other
cases. LLVM is told to spend no time on the plain one.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from nballoc.compiler.language.llvm import POINTER, WORD, call
from nballoc.optimizer.arrays.variables import REAL
from nballoc.optimizer.lowering.emitter import FALSE, ONE, TRUE, ZERO, Emitter
from nballoc.optimizer.lowering.nodes import (
    Address,
    Index,
    Map,
    Node,
    Row,
    Scalar,
    Step,
    Stored,
    Strides,
    all_of,
)
from nballoc.optimizer.markers import TILE, TILE_LENGTH

Consumer = Callable[..., object]  # takes the step, and then an item of each node

_BITS = 64
_FEW_ACCESSES = 4  # a longer body keeps the processor busy without copies of itself
_FEW_COLUMNS = 3
_COMPACT = {"unroll.runtime.disable": None}
_SCALAR = {"vectorize.width": 1, **_COMPACT}


class Loop:
    """`axes` are those of `shape`, the outermost first. `stand_ins` replace some nodes."""

    def __init__(
        self,
        emit: Emitter,
        shape: list[Any],
        axes: list[int],
        nodes: list[Node],
        stand_ins: dict[Node, Node] | None = None,
    ) -> None:
        self._emit, self._shape, self._axes, self._nodes = emit, shape, axes, nodes
        self._stand_ins = stand_ins or {}
        self._shapes: dict[tuple[int, ...], list[Any]] = {}
        self._mask = next((each.mask for each in nodes if each.mask), None)
        self.is_rare = False  # then there is only the plain loop
        self.is_independent = False  # no step reads or writes what another one of its row writes
        self.are_items_apart = TRUE  # those of the target, on which that may depend
        self.is_ordered = False  # the consumer cannot use vectors

    def run(self, consume: Consumer) -> None:
        self._flatten()
        for indices in self.rows():
            self.along(indices, consume)

    def rows(self) -> Iterator[list[Index]]:
        """The body of a loop over this is emitted once, and runs for each row."""
        shape, (*outer, inner) = self._reshaped(self._shape), self._axes
        with ExitStack() as loops:
            starts = {inner: ZERO}
            for axis in outer:
                starts[axis] = loops.enter_context(
                    _counting(self._emit, ZERO, shape[axis], _COMPACT)
                )
            yield [
                Index(starts[axis], ONE if axis == inner else ZERO, extent)
                for axis, extent in enumerate(shape)
            ]

    def first(self, node: Node, indices: list[Index]) -> Any:
        """The item at the start of a row."""
        return Step(ZERO)(self._row().reader(node, indices))

    def along(self, indices: list[Index], consume: Consumer) -> None:
        row, length = self._row(), indices[self._axes[-1]].extent
        readers = [row.reader(each, indices) for each in self._nodes]

        def body(step: Step) -> None:
            consume(step, *map(step, readers))

        if self._mask:
            self._where_selected(self._mask, indices, body)
        elif self.is_ordered and len(readers) == 1 and _wants_tiles(self._nodes[0]):
            self._by_tiles(row, readers[0], length, consume)
        else:
            self._versions(row, ZERO, length, body)

    def _row(self) -> Row:
        return Row(self._emit, self._stand_ins, lambda node: self._reshaped(node.shape))

    def _versions(self, row: Row, start: Any, end: Any, body: Callable[[Step], None]) -> None:
        emit = self._emit
        for strides in self._cases_of(row):
            hints: dict[str, Any] = dict(_SCALAR if strides is Strides.ANY else _COMPACT)
            with _counting(emit, start, end, hints) as position:
                body(step := Step(position, strides))
                is_short = strides is Strides.DENSE and len(step.accesses) <= _FEW_ACCESSES
                if self.is_independent and not is_short:
                    hints["interleave.count"] = 1
                if self.is_independent and strides is not Strides.ANY:
                    hints["parallel_accesses"] = group = _Distinct(emit.builder.module, [])
                    for access in step.accesses:
                        access.set_metadata("llvm.access.group", group)

    def _cases_of(self, row: Row) -> Iterator[Strides]:
        """LLVM makes a loop for each way to broadcast. That pays only for a few columns."""
        emit, has_columns = self._emit, self.is_independent and len(self._shape) > 1
        is_usual = FALSE if self.is_rare else self.are_items_apart
        doubts = sum(each is not FALSE for each in row.are_broadcast)
        for is_dense in emit.cases(emit.all([is_usual, *row.are_dense]), True):
            if is_dense or not (has_columns and 0 < doubts <= _FEW_COLUMNS):
                yield Strides.DENSE if is_dense else Strides.ANY
                continue
            flags = map(emit.any, zip(row.are_dense, row.are_broadcast, strict=True))
            for holds in emit.cases(emit.all([is_usual, *flags])):
                yield Strides.DENSE_OR_ZERO if holds else Strides.ANY

    def _by_tiles(self, row: Row, reader: Any, length: Any, consume: Consumer) -> None:
        """A slow operation is much quicker on vectors. So it fills a tile, which is then read."""
        emit, builder = self._emit, self._emit.builder
        tile, count = _tile(builder, emit.context.get_value_type(self._nodes[0].dtype))
        with _in_pieces(emit, length, count) as (start, end):

            def cell(position: Any) -> Any:
                return builder.gep(tile, [builder.sub(position, start)])

            self._versions(row, start, end, lambda at: builder.store(at(reader), cell(at.position)))
            with cgutils.for_range(builder, end, start) as loop:
                consume(Step(loop.index), builder.load(cell(loop.index)))

    def _where_selected(
        self, mask: Node, indices: list[Index], body: Callable[[Step], None]
    ) -> None:
        """A branch on each item would often be mispredicted. So vector code packs the mask into the
        bits of a word, and a second loop visits the bits that are set.
        """
        emit, builder, row = self._emit, self._emit.builder, self._row()
        is_selected = row.reader(mask, indices)
        with _in_pieces(emit, indices[0].extent, WORD(_BITS)) as (start, end):
            bits = emit.cell(ZERO)

            def pack(step: Step) -> None:
                bit = builder.shl(
                    builder.zext(step(is_selected), WORD), builder.sub(step.position, start)
                )
                builder.store(builder.or_(builder.load(bits), bit), bits)

            self._versions(row, start, end, pack)
            test, visit, done = (builder.append_basic_block() for _ in range(3))
            builder.branch(test)
            builder.position_at_end(test)
            left = builder.load(bits)
            builder.cbranch(cgutils.is_null(builder, left), done, visit)
            builder.position_at_end(visit)
            builder.store(builder.and_(left, builder.sub(left, ONE)), bits)
            body(Step(builder.add(start, builder.cttz(left, TRUE))))
            latch = builder.branch(test)
            latch.set_metadata("llvm.loop", loop_metadata(builder.module, _SCALAR))
            builder.position_at_end(done)

    def _flatten(self) -> None:
        """If all arrays are contiguous and of one shape, all their items make one long row."""
        emit, ndim, nodes = self._emit, len(self._shape), all_of(self._nodes)
        layout = "C" if self._axes[-1] else "F"
        if ndim == 1 or self._stand_ins or not all(_is_flat(n, ndim, layout) for n in nodes):
            return
        # Only these look at their own extents.
        shapes = [n.shape for n in nodes if isinstance(n, Stored) or getattr(n, "is_strict", False)]
        by_key = {tuple(map(id, each)): each for each in (self._shape, *shapes)}
        is_alike = emit.all(emit.same(each, self._shape) for each in by_key.values())
        flat = [ONE] * ndim
        flat[self._axes[-1]] = emit.multiply(*self._shape)
        for key, shape in by_key.items():
            self._shapes[key] = [emit.select(is_alike, *p) for p in zip(flat, shape, strict=True)]

    def _reshaped(self, shape: list[Any]) -> list[Any]:
        return self._shapes.get(tuple(map(id, shape)), shape)


def axes_in(order: str, ndim: int) -> list[int]:
    """The outermost first."""
    return list(range(ndim))[:: -1 if order == "F" else 1]


def _is_flat(node: Node, ndim: int, layout: str) -> bool:
    if isinstance(node, Stored):
        return (node.type.ndim, node.type.layout) == (ndim, layout)
    return isinstance(node, Map | Scalar | Address) and len(node.shape) in (0, ndim)


def _wants_tiles(node: Node) -> bool:
    """A tile has one word for each item."""
    return node.has_slow_part and isinstance(node.dtype, REAL)


@contextmanager
def _counting(emit: Emitter, start: Any, end: Any, hints: dict[str, Any]) -> Iterator[Any]:
    with cgutils.for_range(emit.builder, end, start) as loop:
        yield loop.index
        latch = emit.builder.block
    latch.terminator.set_metadata("llvm.loop", loop_metadata(emit.builder.module, hints))


@contextmanager
def _in_pieces(emit: Emitter, length: Any, most: Any) -> Iterator[tuple[Any, Any]]:
    with cgutils.for_range_slice(emit.builder, ZERO, length, most, WORD) as (start, _):
        end = emit.builder.add(start, most)
        yield start, emit.select(emit.compare(end, "<", length), end, length)


def _tile(builder: Any, item: Any) -> tuple[Any, Any]:
    """Its address and its length. They depend on the function in which the code ends up."""
    address, length = call(builder, TILE, POINTER), call(builder, TILE_LENGTH, WORD)
    for marker in (address, length):
        marker.callee.attributes.add("readnone")
        marker.callee.attributes.add("nounwind")
    return builder.bitcast(address, item.as_pointer()), length


class _Distinct(ir.MDValue):
    """llvmlite has no way to make a node of metadata that is told apart by its identity."""

    def __init__(self, module: Any, operands: list[Any]) -> None:
        super().__init__(module, operands, name=str(len(module.metadata)))

    def descr(self, buffer: list[str]) -> None:
        buffer.append("distinct ")
        super().descr(buffer)

    __eq__, __hash__ = object.__eq__, object.__hash__


def loop_metadata(module: Any, hints: dict[str, Any]) -> Any:
    """LLVM requires such a node to name itself first."""
    values = {name: ir.IntType(32)(v) if type(v) is int else v for name, v in hints.items()}
    parts = [[f"llvm.loop.{name}", *([] if v is None else [v])] for name, v in values.items()]
    node = _Distinct(module, list(map(module.add_metadata, parts)))
    node.operands = node, *node.operands
    return node
