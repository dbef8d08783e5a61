"""A record of integers whose two halves lie in different tables.

Code that reads only the first halves then fits twice as many records in the processor's cache.
"""

from typing import Any

import numpy as np
from numba import extending, from_dtype, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate

from nballoc.compiler.language.llvm import POINTER, WORD, lowered


class SplitRecord(types.Type):
    def __init__(self, *halves: np.dtype[Any]) -> None:
        self.halves = [from_dtype(half) for half in halves]
        self.fields = {name: half.typeof(name) for half in self.halves for name in half.fields}
        super().__init__(f"split({', '.join(self.fields)})")

    def pointer(self, builder: Any, record: Any, field: str, item: Any) -> Any:
        which = int(field in self.halves[1].fields)
        half, offset = builder.extract_value(record, which), self.halves[which].offset(field)
        return builder.bitcast(builder.gep(half, [WORD(offset)]), item.as_pointer())


def joining(kind: SplitRecord) -> Any:
    """Make the function `(first half, second half) -> record`."""

    def emit(builder: Any, *halves: Any) -> Any:
        return cgutils.make_anonymous_struct(
            builder, [builder.bitcast(at, POINTER) for at in halves]
        )

    @extending.intrinsic
    def join(_: Any, first: Any, second: Any) -> Any:
        return lowered(kind(*kind.halves), emit)

    return join


@extending.register_model(SplitRecord)
class _Model(extending.models.StructModel):
    def __init__(self, manager: Any, kind: SplitRecord) -> None:
        super().__init__(manager, kind, [("first", types.voidptr), ("second", types.voidptr)])


@extending.infer_getattr
class _Fields(AttributeTemplate):
    key = SplitRecord

    def generic_resolve(self, kind: SplitRecord, field: str) -> Any:
        return kind.fields.get(field)


@extending.lower_getattr_generic(SplitRecord)
def _read(context: Any, builder: Any, kind: SplitRecord, record: Any, field: str) -> Any:
    item = context.get_value_type(kind.fields[field])
    return builder.load(kind.pointer(builder, record, field, item))


@extending.lower_setattr_generic(SplitRecord)
def _write(context: Any, builder: Any, signature: Any, args: Any, field: str) -> None:
    (kind, value_kind), (record, value) = signature.args, args
    value = context.cast(builder, value, value_kind, kind.fields[field])
    builder.store(value, kind.pointer(builder, record, field, value.type))
