"""The fields of jitclass and structref instances, as statements read and write them."""

from typing import Any

from numba import types
from numba.core import ir

from nballoc.compiler.language.llvm import WORD, call
from nballoc.optimizer.arrays.effects import Effects
from nballoc.optimizer.arrays.variables import Variables, is_expression
from nballoc.optimizer.lowering.emitter import Emitter, Typed
from nballoc.optimizer.markers import ROOM

INSTANCE = types.ClassInstanceType | types.StructRef


def _field_type(owner: Any, name: str) -> Any:
    """None for a property or a method."""
    if isinstance(owner, types.ClassInstanceType):
        return owner.struct.get(name)
    return owner.field_dict.get(name) if isinstance(owner, types.StructRef) else None


def reads_field(statement: Any, variables: Variables) -> bool:
    read = statement.value if is_expression(statement, "getattr") else None
    return bool(read and _field_type(variables.type(read.value), read.attr))


def stores_in_field(statement: Any, value: Any, variables: Variables) -> bool:
    if not isinstance(statement, ir.SetAttr) or statement.value != value:
        return False
    return type(type_of(statement, variables)) is types.Array


def type_of(store: Any, variables: Variables) -> Any:
    return _field_type(variables.type(store.target), store.attr)


def replaced_by(store: Any, emit: Emitter, lowerer: Any) -> Typed:
    """The array in the field that a statement is about to set. It has no count of its own."""
    owner = lowerer.typed(store.target)
    read = emit.context.get_getattr(owner.type, store.attr)
    value = read(emit.context, emit.builder, owner.type, owner.value, store.attr)
    emit.drop(old := Typed(value, _field_type(owner.type, store.attr)))
    return old


def room_in(emit: Emitter, fields: Any, holders: Any, *, is_optional: bool) -> Any:
    """The bytes of an array's block, if it starts there and has just so many counts. Otherwise 0.

    An optional question does not keep the function from owning the array, and is then answered 0.
    """
    address = emit.builder.bitcast(fields.data, fields.meminfo.type)
    return call(emit.builder, ROOM, WORD, fields.meminfo, address, holders, WORD(int(is_optional)))


class FieldEffects(Effects):
    """Reading a field writes nothing."""

    def written_by(self, statement: Any) -> list[Any] | None:
        return [] if reads_field(statement, self._variables) else super().written_by(statement)
