"""Truth, equality and identity in compiled code."""

import operator
from typing import Any

from numba.extending import lower_builtin, overload

from nballoc.compiler.extending.methods import unless_none
from nballoc.jit.types import Integers, PieceType


def _same_allocator(first: Any, second: Any) -> bool:
    return first._serial == second._serial


def _same_piece(first: Any, second: Any) -> bool:
    return first._serial == second._serial and first._handle == second._handle


def _different(first: Any, second: Any) -> bool:
    return not first == second  # noqa: SIM201


@overload(bool, strict=False)
def _truth(piece: Any) -> Any:
    is_piece = isinstance(unless_none(piece), PieceType)
    return (lambda piece: piece is not None and piece._handle != 0) if is_piece else None


@overload(operator.not_, strict=False)
def _negation(piece: Any) -> Any:
    is_piece = isinstance(unless_none(piece), PieceType)
    return (lambda piece: piece is None or piece._handle == 0) if is_piece else None


@overload(operator.eq, strict=False)
def _equality(first: Any, second: Any) -> Any:
    if not isinstance(first, Integers) or first != second:
        return None
    return _same_piece if isinstance(first, PieceType) else _same_allocator


@overload(operator.ne, strict=False)
def _inequality(first: Any, second: Any) -> Any:
    return _different if isinstance(first, Integers) and first == second else None


@lower_builtin(operator.is_, Integers, Integers)
def _identity(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """These are values here, so `is` means `==`. Numba's default would always say False."""
    equal = _equality(*signature.args)
    if equal is None:
        return context.get_constant(signature.return_type, False)
    return context.compile_internal(builder, equal, signature, args)
