"""Python's objects by address, for compiled code that holds the GIL and makes NumPy arrays."""

from typing import Annotated, Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.runtime import _nrt_python
from numba.core.typeconv import Conversion
from numba.extending import NativeValue, box, models, register_model, unbox

from nballoc.compiler.decorators import kernel
from nballoc.compiler.language.addresses import global_record, words_at
from nballoc.compiler.language.llvm import WORD, c_function, define_symbol
from nballoc.compiler.runtime.numpy_handler import api_address


class _ObjectAddress(types.Integer):
    def __init__(self) -> None:
        super().__init__("object_address", 64, True)

    def can_convert_from(self, _: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Integer) else None

    can_convert_to = can_convert_from


register_model(_ObjectAddress)(models.IntegerModel)
unbox(_ObjectAddress)(lambda _, value, c: NativeValue(c.builder.ptrtoint(value, WORD)))


@box(_ObjectAddress)
def _box(_: Any, address: Any, c: Any) -> Any:
    result = cgutils.alloca_once_value(c.builder, c.builder.inttoptr(address, c.pyapi.pyobj))
    with cgutils.if_unlikely(c.builder, cgutils.is_null(c.builder, address)):
        c.builder.store(c.pyapi.make_none(), result)
    return c.builder.load(result)


# As an argument of an entry it is borrowed. As its result it is a new reference, or 0 for None.
Object = Annotated[int, _ObjectAddress()]

_KNOWN = {"int": int, "tuple": tuple, "c": "C", "array": np.ndarray, "owner": _nrt_python._MemInfo}
_TABLE, known = global_record("nballoc.known", np.dtype([(name, "i8") for name in _KNOWN]))
_TABLE[0] = tuple(map(id, _KNOWN.values()))
_HEAD_WORDS = object.__basicsize__ // 8  # the type is the last of them
_C_ARRAY = 0x501  # NPY_ARRAY_CARRAY
_WORD, _INT = types.int64, types.int32


def _numpy_function(slot: int, *signature: Any) -> Any:
    define_symbol(f"nballoc.numpy_api.{slot}", api_address(slot))
    return c_function(f"nballoc.numpy_api.{slot}", *signature)


_new_from_descr = _numpy_function(94, _WORD, _WORD, _WORD, _INT, _WORD, _WORD, _WORD, _INT, _WORD)
_set_base_object = _numpy_function(282, _INT, _WORD, _WORD)
_new_object = c_function("_PyObject_New", _WORD, _WORD)
_add_reference = c_function("Py_IncRef", types.void, _WORD)
_clear_error = c_function("PyErr_Clear", types.void)
drop_reference = c_function("Py_DecRef", types.void, _WORD)
tuple_size = c_function("PyTuple_Size", _WORD, _WORD)
tuple_item = c_function("PyTuple_GetItem", _WORD, _WORD, _WORD)
as_int64 = c_function("PyLong_AsLongLongAndOverflow", _WORD, _WORD, _WORD)  # -1 if it overflows


def owner_is_one_pointer() -> bool:
    """Whether the object through which Python holds a MemInfo has nothing else in it."""
    return bool(_nrt_python._MemInfo.__basicsize__ == 8 * (_HEAD_WORDS + 1))


@kernel
def type_of(address: int) -> int:
    return words_at(address, _HEAD_WORDS)[_HEAD_WORDS - 1]


@kernel
def new_owner(meminfo: int) -> int:
    """An object that takes one reference to a MemInfo over, or 0."""
    owner = _new_object(known().owner)
    if owner != 0:
        words_at(owner, _HEAD_WORDS + 1)[_HEAD_WORDS] = meminfo
    else:
        _clear_error()
    return owner


@kernel
def new_ndarray(dtype: int, ndim: int, extents: int, data: int, owner: int) -> int:
    """An array in C order, or 0. Either way it takes the reference to its owner over."""
    _add_reference(dtype)
    array = _new_from_descr(known().array, dtype, ndim, extents, 0, data, _C_ARRAY, 0)
    if array != 0:
        _set_base_object(array, owner)
    else:
        _clear_error()
        drop_reference(owner)
    return array
