"""`Struct`: named integers and arrays, which Python and kernels share.

In memory each field is two words: an integer and a spare, or an array's address and length.
"""

import ctypes
from typing import Any, ClassVar, get_args, get_origin, get_type_hints

import numpy as np
from numba import extending, from_dtype, types
from numba.core.typing.templates import AttributeTemplate

from nballoc.compiler.language.addresses import TableType
from nballoc.compiler.language.arrays import build_array
from nballoc.compiler.language.llvm import WORD


class Struct:
    """A subclass annotates its fields, which start as 0 or empty.

    A field is an `int`, an array of int64, or `Annotated[_, dtype]` for an array of that dtype.
    A kernel names the subclass as the type of an argument, and Python passes `address` for it.
    Kernels can change integers and items, but only Python can replace an array. A hot loop should
    read its arrays into local names first, because any store makes LLVM load a field again.
    """

    numba_type: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        hints = get_type_hints(cls, include_extras=True)
        fields = {name: hint for name, hint in hints.items() if get_origin(hint) is not ClassVar}
        kinds = {}
        for number, (name, hint) in enumerate(fields.items()):
            if hint is int:
                kinds[name] = types.int64
                setattr(cls, name, _integer_field(2 * number))
            else:
                dtype = detail if isinstance(detail := get_args(hint)[1], np.dtype) else np.int64
                kinds[name] = TableType(from_dtype(dtype))
                setattr(cls, name, _array_field(2 * number, dtype))
        cls.numba_type = _StructType(f"{cls.__module__}.{cls.__qualname__}", kinds)

    def __init__(self) -> None:
        self._words = (ctypes.c_int64 * (2 * len(self.numba_type.fields)))()
        self._arrays: dict[int, Any] = {}  # keeps them alive
        self.address = ctypes.addressof(self._words)


def _integer_field(at: int) -> property:
    def write(struct: Struct, value: int) -> None:
        struct._words[at] = value

    return property(lambda struct: struct._words[at], write)


def _array_field(at: int, dtype: Any) -> property:
    def write(struct: Struct, values: Any) -> None:
        array = struct._arrays[at] = np.ascontiguousarray(values, dtype)
        struct._words[at : at + 2] = [array.ctypes.data, len(array)]

    return property(lambda struct: struct._arrays[at], write)


class _StructType(types.Type):
    def __init__(self, name: str, fields: dict[str, Any]) -> None:
        self.fields = fields
        super().__init__(name)

    def word(self, builder: Any, struct: Any, field: str, which: int = 0) -> Any:
        return builder.gep(struct, [WORD(2 * list(self.fields).index(field) + which)])


extending.register_model(_StructType)(
    lambda manager, kind: extending.models.PrimitiveModel(manager, kind, WORD.as_pointer())
)


@extending.unbox(_StructType)
def _unbox(_: Any, address: Any, c: Any) -> Any:
    pointer = c.pyapi.long_as_voidptr(address)
    return extending.NativeValue(c.builder.bitcast(pointer, WORD.as_pointer()))


@extending.infer_getattr
class _Fields(AttributeTemplate):
    key = _StructType

    def generic_resolve(self, kind: _StructType, field: str) -> Any:
        return kind.fields.get(field)


@extending.lower_getattr_generic(_StructType)
def _read(context: Any, builder: Any, kind: _StructType, struct: Any, field: str) -> Any:
    if kind.fields[field] == types.int64:
        return builder.load(kind.word(builder, struct, field))
    address, length = (builder.load(kind.word(builder, struct, field, each)) for each in (0, 1))
    return build_array(context, builder, kind.fields[field], address, [length], WORD(0))


@extending.lower_setattr_generic(_StructType)
def _write(context: Any, builder: Any, signature: Any, args: Any, field: str) -> None:
    (kind, value_kind), (struct, value) = signature.args, args
    word = context.cast(builder, value, value_kind, types.int64)
    builder.store(word, kind.word(builder, struct, field))
