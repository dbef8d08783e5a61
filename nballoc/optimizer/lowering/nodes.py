"""Arrays whose items are computed when a loop asks for them.

A loop asks one row at a time. For each row a node first works out all that stays the same along
it, and gives a *reader*. The reader then emits the code for the item at one position.
"""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np import arrayobj

from nballoc.compiler.language.llvm import POINTER
from nballoc.optimizer.lowering.emitter import FALSE, ONE, ZERO, Emitter, Typed, is_constant


class Index(NamedTuple):
    """`start + step * position`. All such indices are less than `extent`."""

    start: Any
    step: Any
    extent: Any


class Strides(enum.Enum):
    """What a loop knows of the strides along its row."""

    DENSE = enum.auto()  # each is a constant
    DENSE_OR_ZERO = enum.auto()  # or else its array is broadcast
    ANY = enum.auto()


class Step:
    """One position in a row. Each reader is asked only once for it."""

    def __init__(self, position: Any, strides: Strides = Strides.ANY) -> None:
        self.position, self.strides = position, strides
        self.accesses: list[Any] = []  # the loads and stores of items
        self.known: dict[Any, Any] = {}

    def __call__(self, reader: "Reader") -> Any:
        if reader not in self.known:
            self.known[reader] = reader(self)
        return self.known[reader]


Reader = Callable[[Step], Any]


class Row:
    def __init__(
        self,
        emit: Emitter,
        stand_ins: dict["Node", "Node"],
        shape_of: Callable[["Node"], list[Any]],
    ) -> None:
        self.emit, self.shape_of, self._stand_ins = emit, shape_of, stand_ins
        self.are_dense: list[Any] = []  # a flag for each array
        self.are_broadcast: list[Any] = []  # the same; FALSE where that cannot be
        self._readers: dict[tuple[Any, ...], tuple[Reader, Any]] = {}

    def reader(self, node: "Node", indices: list[Index]) -> Reader:
        """An operand with fewer axes than its loop has the last ones."""
        node, own = self._stand_ins.get(node, node), indices[len(indices) - len(node.shape) :]
        key = node, *map(id, own)
        if key not in self._readers:
            self._readers[key] = node.reader(self, own), own
        return self._readers[key][0]

    def within(self, indices: list[Index], node: "Node") -> list[Index]:
        """Along an axis of one item, a node is broadcast."""
        emit, found = self.emit, []
        for index, extent in zip(indices, self.shape_of(node), strict=True):
            if index.extent is not extent:
                is_single = emit.compare(extent, "==", ONE)
                start, step = (emit.select(is_single, ZERO, each) for each in index[:2])
                index = Index(start, ZERO if is_constant(index.step, 0) else step, extent)
            found.append(index)
        return found

    def position(self, index: Index, step: Step) -> Any:
        return self.emit.add(index.start, self.emit.multiply(index.step, step.position))


class Node:
    dtype: Any
    shape: list[Any]
    operands: list["Node"] = []  # noqa: RUF012
    mask: "Node | None" = None  # if there is one, only the items that it selects belong to this
    is_slow = is_library_call = False  # its own operation
    has_slow_part = False

    def reader(self, row: Row, indices: list[Index]) -> Reader:
        raise NotImplementedError

    def _made_of(self, *operands: "Node") -> None:
        self.operands = list(operands)
        self.has_slow_part = self.is_slow or any(each.has_slow_part for each in operands)


class Scalar(Node):
    def __init__(self, number: Typed) -> None:
        self.dtype, self.shape, self.value = number.type, [], number.value

    def reader(self, row: Row, indices: list[Index]) -> Reader:
        return lambda _: self.value


class Stored(Node):
    """An array in memory. `variable` is where it came from, if it is the user's."""

    is_column = False  # then no loop is made for the case that its items are neighbours

    def __init__(self, emit: Emitter, array: Typed, variable: Any = None) -> None:
        self.array, self.type, self.dtype, self.variable = (
            array,
            array.type,
            array.type.dtype,
            variable,
        )
        self.fields = emit.context.make_array(array.type)(emit.context, emit.builder, array.value)
        self.data = self.fields.data
        self.shape = cgutils.unpack_tuple(emit.builder, self.fields.shape)
        self.strides = cgutils.unpack_tuple(emit.builder, self.fields.strides)
        self.address = Address(self)

    def reader(self, row: Row, indices: list[Index]) -> Reader:
        address = row.reader(self.address, indices)
        return lambda step: self.load(row.emit, step(address), step)

    def load(self, emit: Emitter, pointer: Any, step: Step) -> Any:
        return _noting(
            emit, step, lambda: arrayobj.load_item(emit.context, emit.builder, self.type, pointer)
        )

    def store(self, emit: Emitter, pointer: Any, step: Step, item: Any) -> None:
        _noting(
            emit,
            step,
            lambda: arrayobj.store_item(emit.context, emit.builder, self.type, item, pointer),
        )

    def strides_for(self, emit: Emitter, shape: list[Any]) -> list[Any]:
        """Those of a contiguous array follow from its shape, which tells LLVM more."""
        if not self.type.is_contig:
            return self.strides
        way = 1 if self.type.layout == "F" else -1
        strides = [emit.item_size(self.dtype)]
        for extent in shape[::way][:-1]:
            strides.append(emit.multiply(strides[-1], extent))
        return strides[: len(shape)][::way]


def _noting(emit: Emitter, step: Step, access: Callable[[], Any]) -> Any:
    instructions = emit.builder.block.instructions
    start, result = len(instructions), access()
    step.accesses += (
        i for i in instructions[start:] if isinstance(i, ir.LoadInstr | ir.StoreInstr)
    )
    return result


class Address(Node):
    """Its items are the addresses of a stored array's."""

    def __init__(self, array: Stored) -> None:
        self.array, self.shape, self.operands = array, array.shape, [array]
        self.dtype = types.CPointer(array.dtype)

    def reader(self, row: Row, indices: list[Index]) -> Reader:
        emit, array, shape = row.emit, self.array, row.shape_of(self)
        offset, stride, is_spanning = ZERO, ZERO, True
        for index, extent, own in zip(indices, shape, array.strides_for(emit, shape), strict=True):
            if index.extent is not extent:
                own = emit.select(emit.compare(extent, "==", ONE), ZERO, own)
                is_spanning &= is_constant(index.step, 0) or is_constant(own, 0)
            offset = emit.add(offset, emit.multiply(index.start, own))
            stride = emit.add(stride, emit.multiply(index.step, own))
        start = emit.builder.gep(emit.builder.bitcast(array.data, POINTER), [offset])
        is_known, size = emit.is_known(stride), emit.item_size(array.dtype)
        dense = emit.select(is_known, stride, size)
        is_broadcast = FALSE if is_spanning else emit.compare(stride, "==", ZERO)
        is_dense = emit.any([is_known, emit.compare(stride, "==", size)])
        if array.is_column and not is_constant(stride, 0):
            is_dense = is_broadcast = FALSE
        row.are_dense.append(is_dense)
        row.are_broadcast.append(is_broadcast)

        def address(step: Step) -> Any:
            along = emit.multiply(step.position, stride if step.strides is Strides.ANY else dense)
            if step.strides is Strides.DENSE_OR_ZERO:
                along = emit.select(is_broadcast, ZERO, along)
            return emit.builder.bitcast(emit.builder.gep(start, [along]), array.data.type)

        return address


class Map(Node):
    """Each item is a function of the operands' items at the same place.

    With `is_strict`, an operand may be longer than `shape`, as one of Numba's `+=` may.
    """

    def __init__(
        self,
        dtype: Any,
        shape: list[Any],
        operands: list[Node],
        compute: Callable[..., Any],
        *,
        is_slow: bool = False,
        is_library_call: bool = False,
        is_strict: bool = False,
    ) -> None:
        self.dtype, self.shape, self._compute, self.is_strict = dtype, shape, compute, is_strict
        self.is_slow, self.is_library_call = is_slow, is_library_call
        self._made_of(*operands)
        self.mask = next((each.mask for each in operands if each.mask), None)

    def reader(self, row: Row, indices: list[Index]) -> Reader:
        indices = row.within(indices, self) if self.is_strict else indices
        readers = [row.reader(each, indices) for each in self.operands]
        kinds = [each.dtype for each in self.operands]
        return lambda step: self._compute(*map(Typed, map(step, readers), kinds))


class Masked(Map):
    """`source[mask]`. It has the mask's shape, and a loop visits only the selected places."""

    def __init__(self, source: Node, mask: Node) -> None:
        super().__init__(source.dtype, mask.shape, [source], lambda item: item.value)
        self.mask = mask


class View(Node):
    """`move` gives the source's indices for those of the view."""

    def __init__(
        self, source: Node, shape: list[Any], move: Callable[[list[Index]], list[Index]]
    ) -> None:
        self.dtype, self.shape, self._move = source.dtype, shape, move
        self._made_of(source)

    def reader(self, row: Row, indices: list[Index]) -> Reader:
        return row.reader(self.operands[0], self._move(row.within(indices, self)))


class Counting(Node):
    """0, 1, 2 and so on."""

    dtype = types.int64

    def __init__(self, length: Any) -> None:
        self.shape = [length]

    def reader(self, row: Row, indices: list[Index]) -> Reader:
        (index,) = row.within(indices, self)
        return lambda step: row.position(index, step)


class Gather(Node):
    """`source[..., chosen, ...]`, with the vector `chosen` for one axis."""

    def __init__(self, source: Stored, axis: int, chosen: Node) -> None:
        self.dtype, self._axis = source.dtype, axis
        self.shape = [*source.shape[:axis], *chosen.shape, *source.shape[axis + 1 :]]
        self._made_of(source, chosen)

    def reader(self, row: Row, indices: list[Index]) -> Reader:
        emit, axis, (source, chosen) = row.emit, self._axis, self.operands
        assert isinstance(source, Stored)
        extent, choice = source.shape[axis], row.reader(chosen, [indices[axis]])

        def index(step: Step) -> Any:
            arguments = chosen.dtype, step(choice), extent
            return arrayobj.fix_integer_index(emit.context, emit.builder, *arguments)

        def at(start: Any) -> list[Index]:
            return [*indices[:axis], Index(start, ZERO, extent), *indices[axis + 1 :]]

        if is_constant(indices[axis].step, 0):  # the whole row has one choice
            return row.reader(source, at(index(Step(ZERO))))
        first = row.reader(source.address, at(ZERO))
        stride = source.strides_for(emit, source.shape)[axis]

        def item(step: Step) -> Any:
            start = emit.builder.bitcast(step(first), POINTER)
            pointer = emit.builder.gep(start, [emit.multiply(index(step), stride)])
            return source.load(emit, emit.builder.bitcast(pointer, source.data.type), step)

        return item


class Either(Node):
    """A node's items, which are read from an array if a flag says that it has been made."""

    def __init__(self, node: Node, is_made: Any, array: Stored) -> None:
        self.dtype, self.shape, self._is_made = node.dtype, node.shape, is_made
        self._made_of(node, array)

    def reader(self, row: Row, indices: list[Index]) -> Reader:
        compute, read = (each.reader(row, indices) for each in self.operands)

        def item(step: Step) -> Any:
            def in_branch(reader: Reader) -> Any:
                inner = Step(step.position, step.strides)
                inner.known, inner.accesses = dict(step.known), step.accesses
                return inner(reader)

            return row.emit.choose(
                self._is_made, lambda: in_branch(read), lambda: in_branch(compute)
            )

        return item


def all_of(roots: list[Node], is_followed: Callable[[Node], bool] = lambda _: True) -> list[Node]:
    """The nodes and all that they read, each once."""
    found = dict.fromkeys(roots)
    waiting = list(found)
    for node in waiting:  # which grows
        parts = [*node.operands, *filter(None, [node.mask])] if is_followed(node) else []
        waiting += [each for each in dict.fromkeys(parts) if each not in found]
        found.update(dict.fromkeys(parts))
    return waiting
