"""Move values that are a few integers between Python objects and compiled code.

Each type has `fields`, and its first field is an address.
"""

import ctypes
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_constant
from numba.extending import NativeValue, box, unbox

from nballoc.compiler.language.llvm import WORD, define_symbol, immortal, symbol_pointer

struct_of = cgutils.make_anonymous_struct

ToFields = Callable[[Any], tuple[int, ...]]


def _export(name: str, value: Any) -> Callable[[Any], Any]:
    """Give a Python object a name that survives caching. Returns the code that loads it."""
    symbol = f"nballoc.{name}"
    define_symbol(symbol, ctypes.addressof(immortal(ctypes.py_object(immortal(value)))))
    return lambda c: c.builder.inttoptr(
        c.builder.load(symbol_pointer(c.builder, symbol)), c.pyapi.pyobj
    )


def _unbox_with(c: Any, kind: Any, found: Any, read: Callable[[], list[Any]]) -> Any:
    """Build a value from `found`, a new reference that is null after an error."""
    result = cgutils.alloca_once(c.builder, c.context.get_value_type(kind), zfill=True)
    with c.builder.if_then(cgutils.is_not_null(c.builder, found), likely=True):
        c.builder.store(struct_of(c.builder, read()), result)
        c.pyapi.decref(found)
    return NativeValue(c.builder.load(result), is_error=cgutils.is_null(c.builder, found))


def unbox_from_address(cls: type, attribute: str, offset: int) -> None:
    """Two fields: an attribute that is an address, and the word at `offset` from there."""
    load_name = _export(f"{cls.__name__}.attribute", attribute)

    @unbox(cls)
    def _(kind: Any, obj: Any, c: Any) -> Any:
        found = c.pyapi.object_getattr(obj, load_name(c))

        def read() -> list[Any]:
            address = c.pyapi.long_as_longlong(found)
            word = c.builder.inttoptr(c.builder.add(address, WORD(offset)), WORD.as_pointer())
            return [address, c.builder.load(word)]

        return _unbox_with(c, kind, found, read)


def unbox_by_calling(cls: type, to_fields: ToFields) -> None:
    load_function = _export(f"{cls.__name__}.to_fields", to_fields)

    @unbox(cls)
    def _(kind: Any, obj: Any, c: Any) -> Any:
        found = c.pyapi.call_function_objargs(load_function(c), [obj])

        def read() -> list[Any]:
            items = (c.pyapi.tuple_getitem(found, each) for each in range(len(kind.fields)))
            return [c.pyapi.long_as_longlong(item) for item in items]

        return _unbox_with(c, kind, found, read)


def box_by_calling(cls: type, from_fields: Callable[..., Any]) -> None:
    load_function = _export(f"{cls.__name__}.from_fields", from_fields)

    @box(cls)
    def _(kind: Any, value: Any, c: Any) -> Any:
        fields = cgutils.unpack_tuple(c.builder, value, len(kind.fields))
        as_tuple = types.UniTuple(types.int64, len(fields))
        arguments = c.box(as_tuple, cgutils.pack_array(c.builder, fields))
        result = c.pyapi.call(load_function(c), arguments)
        c.pyapi.decref(arguments)
        return result


def freeze_globals(cls: type, to_fields: ToFields) -> None:
    """A global's address is good for this process only, so its user cannot be cached."""

    @lower_constant(cls)
    def _(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        first, *rest = to_fields(immortal(value))
        address = builder.ptrtoint(context.add_dynamic_addr(builder, first, info=str(kind)), WORD)
        return struct_of(builder, [address, *map(WORD, rest)])
