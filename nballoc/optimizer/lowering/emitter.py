"""Emit arithmetic on words and on Numba's numbers."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import callconv, cgutils

from nballoc.compiler.language.llvm import WORD, call

ZERO, ONE = WORD(0), WORD(1)
TRUE, FALSE = cgutils.true_bit, cgutils.false_bit


class Typed(NamedTuple):
    value: Any
    type: Any


def is_constant(value: Any, number: int) -> bool:
    return isinstance(value, ir.Constant) and value.constant == number


class Emitter:
    """It leaves out what is plainly needless, since the time to compile grows with the code."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder
        self.signature = functools.cache(self._resolve)
        # As in Numba's array expressions, a division by zero raises nothing.
        self._for_items = context.subtarget(
            error_model=callconv.create_error_model("numpy", context)
        )

    # Words and flags.

    def add(self, one: Any, other: Any) -> Any:
        if is_constant(one, 0) or is_constant(other, 0):
            return other if is_constant(one, 0) else one
        return self.builder.add(one, other)

    def multiply(self, *factors: Any) -> Any:
        if any(is_constant(each, 0) for each in factors):
            return ZERO
        others = [each for each in factors if not is_constant(each, 1)]
        return functools.reduce(self.builder.mul, others) if others else ONE

    def compare(self, one: Any, sign: str, other: Any) -> Any:
        if sign == "==" and one is other:
            return TRUE
        if sign == "==" and isinstance(one, ir.Constant) and isinstance(other, ir.Constant):
            return TRUE if one == other else FALSE
        return self.builder.icmp_signed(sign, one, other)

    def same(self, first: Iterable[Any], second: Iterable[Any]) -> Any:
        return self.all(self.compare(a, "==", b) for a, b in zip(first, second, strict=True))

    def all(self, flags: Iterable[Any]) -> Any:
        return self._joined(list(flags), TRUE, FALSE, self.builder.and_)

    def any(self, flags: Iterable[Any]) -> Any:
        return self._joined(list(flags), FALSE, TRUE, self.builder.or_)

    def _joined(self, flags: list[Any], neutral: Any, decisive: Any, join: Any) -> Any:
        if any(each is decisive for each in flags):
            return decisive
        others = [each for each in flags if each is not neutral]
        return functools.reduce(join, others) if others else neutral

    def negate(self, flag: Any) -> Any:
        return FALSE if flag is TRUE else TRUE if flag is FALSE else self.builder.not_(flag)

    def select(self, flag: Any, if_so: Any, if_not: Any) -> Any:
        if flag is TRUE or flag is FALSE or if_so is if_not:
            return if_not if flag is FALSE else if_so
        return self.builder.select(flag, if_so, if_not)

    def is_known(self, word: Any) -> Any:
        """Whether LLVM finds the word to be a constant."""
        if isinstance(word, ir.Constant):
            return TRUE
        return call(self.builder, "llvm.is.constant.i64", ir.IntType(1), word)

    def broadcast(
        self, shapes: list[list[Any]], *, is_checked: bool = True
    ) -> tuple[list[Any], Any]:
        """The shape to which these broadcast, and whether they do."""
        ndim = max(map(len, shapes))
        result, fits = [ONE] * ndim, []
        for shape in shapes:
            for axis, extent in enumerate(shape, ndim - len(shape)):
                if extent is not result[axis] and not is_constant(extent, 1):
                    is_first = self.compare(result[axis], "==", ONE)
                    result[axis] = self.select(is_first, extent, result[axis])
                    fits += [self.fits(extent, result[axis])] if is_checked else []
        return result, self.all(fits)

    def fits(self, extent: Any, whole: Any) -> Any:
        if (is_same := self.compare(extent, "==", whole)) is TRUE:
            return TRUE
        return self.any([is_same, self.compare(extent, "==", ONE)])

    # Control flow.

    def cases(self, flag: Any, likely: bool | None = None) -> Iterator[bool]:
        """The body of a loop over this is emitted under the flag, and then under its opposite."""
        if flag is TRUE or flag is FALSE:
            yield flag is TRUE
            return
        with self.builder.if_else(flag, likely=likely) as branches:
            for branch, holds in zip(branches, (True, False), strict=True):
                with branch:
                    yield holds

    def choose(
        self,
        flag: Any,
        if_so: Callable[[], Any],
        if_not: Callable[[], Any],
        likely: bool | None = None,
    ) -> Any:
        """The value that one or the other emits."""
        if flag is TRUE or flag is FALSE:
            return if_so() if flag is TRUE else if_not()
        cell = None  # LLVM splits a cell into its fields, and would leave a phi whole
        for holds in self.cases(flag, likely):
            value = (if_so if holds else if_not)()
            cell = cell or cgutils.alloca_once(self.builder, value.type)
            self.builder.store(value, cell)
        return self.builder.load(cell)

    def refuse_unless(self, flag: Any, let_numba_raise: Callable[[], object]) -> None:
        """The error is Numba's own. Nothing follows it, so the analysis knows the path for cold."""
        if flag is not TRUE:
            with self.builder.if_then(self.negate(flag), likely=False):
                let_numba_raise()
                message = ("nballoc has expected Numba to refuse this statement",)
                self.context.call_conv.return_user_exc(self.builder, AssertionError, message)

    def cell(self, value: Any) -> Any:
        return cgutils.alloca_once_value(self.builder, value)

    # Numba's values.

    def constant(self, value: Any, kind: Any = None) -> Typed:
        kind = kind or self.context.typing_context.resolve_value_type(value)
        return Typed(self.context.get_constant_generic(self.builder, kind, value), kind)

    def cast(self, number: Typed, kind: Any) -> Any:
        return self.context.cast(self.builder, number.value, number.type, kind)

    def _resolve(self, function: Any, *kinds: Any) -> Any:
        typing = self.context.typing_context
        callee = typing.resolve_value_type(function)
        return typing.resolve_function_type(callee, tuple(map(types.unliteral, kinds)), {})

    def apply(self, function: Any, *arguments: Typed) -> Typed:
        """Call a function as compiled code would."""
        signature = self.signature(function, *(each.type for each in arguments))
        callee = self.context.typing_context.resolve_value_type(function)
        if isinstance(signature.args[-1], types.StarArgTuple | types.StarArgUniTuple):
            at, starred = len(signature.args) - 1, signature.args[-1]
            items = list(map(self.cast, arguments[at:], starred))
            rest = Typed(self.context.make_tuple(self.builder, starred, items), starred)
            arguments = (*arguments[:at], rest)
        values = list(map(self.cast, arguments, signature.args))
        result = self._for_items.get_function(callee, signature)(self.builder, values)
        return Typed(result, signature.return_type)

    def settled(self, number: Typed) -> Any:
        """An integer as it would be after a trip through memory.

        Numba promises LLVM that signed arithmetic does not overflow. Within one expression LLVM
        may then turn `a * 3 > 0` into `a > 0`, but a later statement sees the wrapped product.
        """
        if not isinstance(number.type, types.Integer):
            return number.value
        frozen = ir.Instruction(self.builder.block, number.value.type, "freeze", [number.value])
        self.builder._insert(frozen)
        return frozen

    def drop(self, reference: Typed) -> None:
        self.context.nrt.decref(self.builder, reference.type, reference.value)

    def item_size(self, dtype: Any) -> Any:
        return WORD(self.context.get_abi_sizeof(self.context.get_data_type(dtype)))

    def words(self, values: list[Any]) -> Typed:
        kind = types.UniTuple(types.intp, len(values)) if values else types.Tuple(())
        return Typed(self.context.make_tuple(self.builder, kind, values), kind)
