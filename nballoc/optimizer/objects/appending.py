"""Let `a = np.append(a, ...)` and its kin take linear time in all, in a loop or on a field.

Numba's own function joins the other operands to an empty stand-in for `a`. That gives its errors,
its casts, and the new rows. They go behind the old ones if the block has room, and if all who hold
it are about to let go. Otherwise all rows go into a new block with an eighth to spare.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.np import arrayobj

from nballoc.compiler.language.llvm import POINTER, WORD
from nballoc.optimizer.arrays.variables import Variables, is_expression
from nballoc.optimizer.lowering.arrays import hollow
from nballoc.optimizer.lowering.emitter import ZERO, Emitter, Typed
from nballoc.optimizer.lowering.nodes import Stored
from nballoc.optimizer.objects import fields
from nballoc.optimizer.objects.errors import references_in
from nballoc.optimizer.objects.holdings import Sequel, copies_from, sequel_of
from nballoc.optimizer.reasons import Why

_SPARE_SHIFT, _LEAST_SPARE = 3, 128  # a block has an eighth to spare, and so many bytes
_FEW_ITEMS = 64
_BYTES = types.Array(types.uint8, 1, "C")


class Appending:
    """For one statement, in the block `body`."""

    def __init__(self, lowerer: Any, variables: Variables, body: list[Any], statement: Any) -> None:
        self._lowerer, self._variables, self._statement = lowerer, variables, statement
        self._body, self._kind = body, variables.type(statement.target)

    def value(self, held: frozenset[str]) -> Any:
        """None if the statement is of another kind."""
        first = self._first_operand() if is_expression(self._statement, "call") else None
        if first is None:
            return None
        sequel = sequel_of(self._statement, self._body)
        self._dying, self._store = sorted(held.intersection(sequel.dying)), self._store_in(sequel)
        is_carried = first.name in copies_from(self._statement.target.name, self._variables)
        is_field = self._store and fields.reads_field(
            self._variables.definition(first), self._variables
        )
        return self._emit_append() if is_carried or is_field else None

    def _first_operand(self) -> Any:
        """If the call joins rows to it, and gives an array like it."""
        call, variables, kind = self._statement.value, self._variables, self._kind
        module, name = variables.callee(call)
        is_plain = call.args and not call.vararg and call.list_vars().count(call.args[0]) == 1
        if module != "numpy" or type(kind) is not types.Array or not is_plain:
            return None
        position = 2 if name == "append" else 1
        axis = dict(call.kws).get("axis") or next(iter(call.args[position:]), None)
        along_rows = {
            "append": variables.constant(axis) == 0 if axis else kind.ndim == 1,
            "concatenate": not axis or variables.constant(axis) == 0,
            "hstack": kind.ndim == 1,
            "vstack": kind.ndim > 1,
        }
        packed = variables.definition(call.args[0], "build_tuple")
        first = call.args[0] if name == "append" else packed and packed.value.items[0]
        if not (along_rows.get(name) and first and type(variables.type(first)) is types.Array):
            return None
        return first if kind == variables.type(first).copy(layout="C") else None

    def _store_in(self, sequel: Sequel) -> Any:
        store = sequel.statement
        value: Any = getattr(store, "value", None)
        is_stored = fields.stores_in_field(store, value, self._variables)
        is_direct = is_stored and store.target.name not in sequel.touched
        return store if is_direct and value.name in sequel.results else None

    # Code.

    def _emit_append(self) -> Any:
        """Where the new rows are many, Numba's way is linear too, and needs less memory."""
        lowerer, call = self._lowerer, self._statement.value
        self._emit = emit = Emitter(lowerer.context, lowerer.builder)
        first, *others = (each for v in call.args for each in _items(emit, lowerer.typed(v)))
        old = Stored(emit, first)
        added = ZERO
        for each in (each for each in others if isinstance(each.type, types.Array)):
            added = emit.add(added, Stored(emit, each).fields.nitems)
        most = emit.add(emit.builder.lshr(old.fields.nitems, WORD(_SPARE_SHIFT)), WORD(_FEW_ITEMS))
        is_compact = emit.same(old.strides, self._hollow(old.shape).strides)
        return emit.choose(
            emit.all([is_compact, emit.compare(added, "<=", most)]),
            lambda: self._extended(old),
            lambda: self._call({}),
            likely=True,
        )

    def _hollow(self, shape: list[Any]) -> Stored:
        return Stored(self._emit, Typed(hollow(self._emit, self._kind, shape), self._kind))

    def _call(self, stand_ins: dict[str, Any]) -> Any:
        return self._lowerer.with_stand_ins(self._statement, stand_ins)

    def _new_rows(self, old: Stored) -> Stored:
        emit, variable = self._emit, self._statement.value.args[0]
        given, empty = self._lowerer.typed(variable), self._hollow([ZERO, *old.shape[1:]]).array
        value = emit.cast(empty, old.type)
        if isinstance(given.type, types.BaseTuple):
            value = emit.builder.insert_value(given.value, value, 0)
        return Stored(emit, Typed(self._call({variable.name: value}), self._kind))

    def _extended(self, old: Stored) -> Any:
        emit, builder, rows = self._emit, self._emit.builder, self._new_rows(old)
        size = emit.item_size(self._kind.dtype)
        before, added = (emit.multiply(each.fields.nitems, size) for each in (old, rows))
        nbytes = builder.add(before, added)
        room = fields.room_in(emit, old.fields, self._holders(old), is_optional=False)
        fits = emit.all([emit.compare(room, ">=", nbytes), emit.compare(room, ">", ZERO)])
        block = emit.choose(
            fits, lambda: self._kept(old), lambda: self._moved(old, before, nbytes), True
        )
        array = self._hollow([builder.add(old.shape[0], rows.shape[0]), *old.shape[1:]]).fields
        array.meminfo, start = cgutils.unpack_tuple(builder, block)
        array.data = builder.bitcast(start, array.data.type)
        cgutils.raw_memcpy(builder, builder.gep(start, [before]), rows.data, added, 1)
        emit.drop(rows.array)
        return array._getvalue()

    def _holders(self, old: Stored) -> Any:
        """How many counts on the old block will be gone before anybody can look at it."""
        emit, lowerer = self._emit, self._lowerer
        values = [Typed(lowerer.loadvar(name), lowerer.typeof(name)) for name in self._dying]
        values += [fields.replaced_by(self._store, emit, lowerer)] if self._store else []
        count = ZERO
        for reference in references_in(emit.context, emit.builder, values):
            is_same = emit.compare(reference, "==", old.fields.meminfo)
            count = emit.add(count, emit.builder.zext(is_same, WORD))
        return count

    def _kept(self, old: Stored) -> Any:
        self._emit.context.nrt.incref(self._emit.builder, old.type, old.array.value)
        return self._block_of(old)

    def _moved(self, old: Stored, before: Any, nbytes: Any) -> Any:
        emit, builder = self._emit, self._emit.builder
        spare = builder.add(builder.lshr(nbytes, WORD(_SPARE_SHIFT)), WORD(_LEAST_SPARE))
        self._lowerer.remark(self._statement, Why.APPENDED)
        block = arrayobj._empty_nd_impl(emit.context, builder, _BYTES, [builder.add(nbytes, spare)])
        cgutils.raw_memcpy(builder, block.data, old.data, before, 1)
        return self._block_of(Stored(emit, Typed(block._getvalue(), _BYTES)))

    def _block_of(self, array: Stored) -> Any:
        builder = self._emit.builder
        return cgutils.pack_struct(
            builder, [array.fields.meminfo, builder.bitcast(array.data, POINTER)]
        )


def _items(emit: Emitter, given: Typed) -> list[Typed]:
    if not isinstance(given.type, types.BaseTuple):
        return [given]
    return list(map(Typed, cgutils.unpack_tuple(emit.builder, given.value), given.type))
