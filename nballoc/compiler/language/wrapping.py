"""Arithmetic modulo 2**64, for all in the kernels that is meant to wrap or may overflow.

With `+`, `-` and `*` on signed words, Numba promises LLVM that the result fits. LLVM then deletes
any mask or test that only an overflow would need. These functions promise nothing: they compute
as unsigned words do, and give the bits back as an int64.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic

from nballoc.compiler.language.llvm import lowered

_BINARY = types.int64(types.int64, types.int64)


@intrinsic
def wrapping_add(_: Any, left: Any, right: Any) -> Any:
    return lowered(_BINARY, lambda builder, *both: builder.add(*both))


@intrinsic
def wrapping_sub(_: Any, left: Any, right: Any) -> Any:
    return lowered(_BINARY, lambda builder, *both: builder.sub(*both))


@intrinsic
def wrapping_mul(_: Any, left: Any, right: Any) -> Any:
    return lowered(_BINARY, lambda builder, *both: builder.mul(*both))
