"""An array expression whose loop is put off until something consumes it.

Numba's own code compiles the scalar function, and raises the error if the shapes do not broadcast.
Both happen where the expression stands. So the elements and the errors are Numba's.
"""

from collections.abc import Callable, Iterator
from typing import Any

from numba import types
from numba.core import cgutils
from numba.np import arrayobj, npyimpl

from nballoc.compiler import patches
from nballoc.compiler.language.llvm import POINTER, WORD, call
from nballoc.optimizer.analysis import calls
from nballoc.optimizer.ir import native
from nballoc.optimizer.ir.function import Function, Instruction
from nballoc.optimizer.markers import TILE, TILE_LENGTH

_DIVISIONS = ("fdiv", "sdiv", "udiv", "srem", "urem")

Consumer = Callable[[list[Any], Any], None]  # (indices, value)


class Expression:
    def __init__(self, lowerer: Any, lower_as_numba_does: Callable[[], Any]) -> None:
        self._lowerer, self._context, self._builder = lowerer, lowerer.context, lowerer.builder
        with patches.UFUNC_LOOP.intercepting(self._builder, self._capture):
            lower_as_numba_does()
        scalar = _scalar_function(lowerer.library._linking_libraries[-1])
        self.may_wait = bool(scalar and calls.is_pure(scalar) and not calls.may_raise(scalar))
        """Whether nobody can tell when its items are computed, or if they are."""
        self._is_slow = scalar is None or any(map(_is_slow, scalar.instructions))

    def _capture(self, emit: Any, signature: Any, values: Any, _: Any, kernel_class: Any) -> None:
        self.as_numba_does: Callable[[], Any] = emit
        self.type, self._kernel_class = signature.return_type, kernel_class
        self._arguments = list(zip(signature.args, values, strict=True))
        self.arrays = [each for each in self._arguments if isinstance(each[0], types.Array)]

    def begin(self) -> None:
        """Find the shape, and hold the operands until `end`."""
        context, builder = self._context, self._builder
        self._operands = [
            npyimpl._prepare_argument(context, builder, value, kind)
            for kind, value in self._arguments
        ]
        with (
            patches.NEW_ARRAY.intercepting(builder, self._without_data),
            patches.INTERNAL_CALL.intercepting(builder, self._broadcast),
        ):
            kinds = [kind for kind, _ in self._arguments]
            self.shape = npyimpl._build_array(
                context, builder, self.type, kinds, self._operands
            ).shape
        self.size = WORD(1)
        for extent in self.shape:
            self.size = builder.mul(self.size, extent)
        for kind, value in self.arrays:
            context.nrt.incref(builder, kind, value)

    def end(self) -> None:
        for kind, value in self.arrays:
            self._context.nrt.decref(self._builder, kind, value)

    def materialize(self) -> Any:
        """The array itself. Numba's loop tests every operand's extent for every item."""
        context, builder = self._context, self._builder
        array = arrayobj._empty_nd_impl(context, builder, self.type, self.shape)

        def store(indices: list[Any], item: Any) -> None:
            pointer = cgutils.get_item_pointer(context, builder, self.type, array, indices)
            arrayobj.store_item(context, builder, self.type, item, pointer)

        self.for_each(store, is_ordered=False)
        return array._getvalue()

    def _without_data(self, _: Any, kind: Any, shape: Any) -> Any:
        array = self._context.make_array(kind)(self._context, self._builder)
        array.shape = cgutils.pack_array(self._builder, shape)
        return array

    def _broadcast(self, emit: Any, function: Any, signature: Any, arguments: Any) -> Any:
        """Numba's helper without its loop and its branches, which are slow to compile."""
        if function is not npyimpl._broadcast_onto:
            return emit()
        builder, (ndim, extents, result_ndim, result) = self._builder, arguments
        # Compiling it for the first time changes the line in Numba's message.
        self._context.compile_subroutine(builder, function, signature)
        status = result_ndim
        for axis in range(ndim.constant):
            cell = cgutils.gep(builder, result, result_ndim.constant - ndim.constant + axis)
            extent, so_far = builder.load(cgutils.gep(builder, extents, axis)), builder.load(cell)
            joined = builder.select(builder.icmp_signed("==", so_far, WORD(1)), extent, so_far)
            fits = (builder.icmp_signed("==", extent, each) for each in (joined, WORD(1)))
            status = builder.select(builder.or_(*fits), status, WORD(-1))
            builder.store(joined, cell)
        return status

    def for_each(self, consume: Consumer, *, is_ordered: bool) -> None:
        """Emit the loops, in C order. `is_ordered` says that the consumer cannot use vectors.

        A slow operation is much quicker on vectors. So for such a consumer, an expression that has
        one is computed a tile at a time, and the consumer then reads the tile.
        """
        builder, length = self._builder, self.shape[-1]
        with cgutils.loop_nest(builder, self.shape[:-1], WORD) as outer:
            if not (is_ordered and self._is_slow):
                self._row(list(outer), WORD(0), length, consume)
                return
            tile, step = _tile(builder, self._context.get_value_type(self.type.dtype))
            with cgutils.for_range_slice(builder, WORD(0), length, step, WORD) as (start, _):
                end = builder.add(start, step)
                end = builder.select(builder.icmp_signed("<", end, length), end, length)

                def cell(position: Any) -> Any:
                    return builder.gep(tile, [builder.sub(position, start)])

                self._row(
                    list(outer), start, end, lambda at, value: builder.store(value, cell(at[-1]))
                )
                with cgutils.for_range(builder, end, start) as loop:
                    consume([*outer, loop.index], builder.load(cell(loop.index)))

    def _row(self, outer: list[Any], start: Any, end: Any, consume: Consumer) -> None:
        """A loop for operands that all span the last axis, and one for those that do not."""
        builder, spans = self._builder, cgutils.true_bit
        for operand in self._operands:
            if getattr(operand, "ndim", 0):
                spans = builder.and_(
                    spans, builder.icmp_signed("==", operand.shape[-1], self.shape[-1])
                )
        for is_spanned in _both_ways(builder, spans) if len(self.arrays) > 1 else [True]:
            with cgutils.for_range(builder, end, start) as loop:
                indices = [*outer, loop.index]
                consume(indices, self._element(indices, is_spanned))

    def _element(self, indices: list[Any], is_spanned: bool) -> Any:
        builder, inputs = self._builder, []
        for operand in self._operands:
            ndim = getattr(operand, "ndim", 0)
            own = list(map(self._index_in, operand.shape[:ndim], indices[len(indices) - ndim :]))
            inputs.append(
                operand.load_data([*own[:-1], indices[-1]] if own and is_spanned else own)
            )
        signature = self.type.dtype(*(operand.base_type for operand in self._operands))
        return self._kernel_class(self._context, builder, signature).generate(*inputs)

    def _index_in(self, extent: Any, index: Any) -> Any:
        """LLVM makes a loop for each case of a select. That pays only where there are columns."""
        builder = self._builder
        is_spanning = builder.icmp_signed(">", extent, WORD(1))
        if len(self.shape) > 1:
            return builder.select(is_spanning, index, WORD(0))
        return builder.mul(index, builder.zext(is_spanning, WORD))


def _scalar_function(library: Any) -> Function | None:
    functions = native.model_of(library._final_module).functions
    return next((each for name, each in functions.items() if "__numba_array_expr" in name), None)


def _is_slow(instruction: Instruction) -> bool:
    is_call = instruction.opcode == "call" and bool(instruction.name)
    is_quick = instruction.callee.startswith(("llvm.fabs", "llvm.abs"))
    return instruction.opcode in _DIVISIONS or (is_call and not is_quick)


def _tile(builder: Any, item: Any) -> tuple[Any, Any]:
    """Its address and its length. They depend on the function in which the code ends up."""
    address, length = call(builder, TILE, POINTER), call(builder, TILE_LENGTH, WORD)
    for marker in (address, length):
        marker.callee.attributes.add("readnone")
        marker.callee.attributes.add("nounwind")
    return builder.bitcast(address, item.as_pointer()), length


def _both_ways(builder: Any, condition: Any) -> Iterator[bool]:
    """The body of a loop over this is emitted twice, under the condition and under its opposite."""
    with builder.if_else(condition, likely=True) as branches:
        for branch, holds in zip(branches, (True, False), strict=True):
            with branch:
                yield holds
