"""The state of one reduction. Each fold does Numba's operations, in the order of its items."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from nballoc.compiler.language.llvm import WORD
from nballoc.optimizer.lowering.arrays import FEW
from nballoc.optimizer.lowering.emitter import FALSE, ONE, TRUE, ZERO, Emitter, Typed

_NEED_NO_ITEM = "sum", "prod", "any", "all", "count_nonzero"


class Fold:
    """`item` and `result` are types."""

    def __init__(self, emit: Emitter, name: str, item: Any, result: Any) -> None:
        self._emit, self._name, self._item, self._result = emit, name, item, result
        self._is_extreme, is_float = name.endswith(("min", "max")), isinstance(item, types.Float)
        if name == "mean":
            self._kind = item if isinstance(item, types.Float | types.Complex) else types.float64
        else:
            self._kind = item if self._is_extreme else result
        flags = emit.context.fastmath.flags if emit.context.fastmath else set()
        self._is_finite = bool(flags & {"fast", "ninf"})  # no comparison may see an infinity
        self._is_exact = is_float and not ("fast" in flags or {"nnan", "ninf", "nsz"} <= flags)
        if self._is_extreme:
            self.is_ordered = self._is_exact or name.startswith("arg")
        else:
            is_inexact = isinstance(self._kind, types.Float | types.Complex)
            self.is_ordered = is_inexact and not flags & {"fast", "reassoc"}
        self._total = emit.cell(self._start())
        self._count, self._position = emit.cell(ZERO), emit.cell(ZERO)

    def _start(self) -> Any:
        kind, is_min = self._kind, self._name.endswith("min")
        if not self._is_extreme:
            start: Any = int(self._name in ("all", "prod"))
        elif isinstance(kind, types.Float):
            most = float(np.finfo(kind.name).max) if self._is_finite else np.inf
            start = most if is_min else -most
        else:
            start = kind.maxval if is_min else kind.minval
        return self._emit.constant(start, kind).value

    def restart(self) -> None:
        for cell, value in (
            (self._total, self._start()),
            (self._count, ZERO),
            (self._position, ZERO),
        ):
            self._emit.builder.store(value, cell)

    def add(self, value: Any) -> None:
        builder = self._emit.builder
        total, seen = builder.load(self._total), builder.load(self._count)
        if self._is_extreme:
            self._compare(value, total, seen)
        else:
            builder.store(self.combined(total, value), self._total)
        builder.store(builder.add(seen, ONE), self._count)

    def combined(self, total: Any, value: Any) -> Any:
        emit, builder, kind, item = (
            self._emit,
            self._emit.builder,
            self._kind,
            Typed(value, self._item),
        )
        if self._name == "count_nonzero":
            item = Typed(emit.cast(item, types.boolean), types.boolean)
        value, is_product = emit.cast(item, kind), self._name in ("prod", "all")
        if isinstance(kind, types.Complex):
            function = operator.mul if is_product else operator.add
            return emit.apply(function, Typed(total, kind), Typed(value, kind)).value
        if isinstance(kind, types.Float):
            return (builder.fmul if is_product else builder.fadd)(total, value)
        if isinstance(kind, types.Boolean):
            return (builder.and_ if is_product else builder.or_)(total, value)
        return (builder.mul if is_product else builder.add)(total, value)

    def _compare(self, value: Any, best: Any, seen: Any) -> None:
        """Keep the first of the least or greatest items, or the first NaN.

        A select makes each item wait for the one before. A branch is better, unless the items
        are so few that many of them are the best so far, or vectors can be used.
        """
        builder, sign = self._emit.builder, "<" if self._name.endswith("min") else ">"
        if isinstance(self._kind, types.Float):
            compare = builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if self._kind.signed else builder.icmp_unsigned

        def keep_if(flag: Any) -> None:
            is_number = compare("==", best, best) if self._is_exact else TRUE
            with builder.if_then(flag, likely=False), builder.if_then(is_number):
                builder.store(value, self._total)
                builder.store(seen, self._position)

        for has_select in self._emit.cases(self._is_short if self.is_ordered else TRUE):
            if has_select:
                beats = compare(sign, value, best)
                for cell, new in ((self._total, value), (self._position, seen)):
                    builder.store(builder.select(beats, new, builder.load(cell)), cell)
                if self._is_exact:
                    keep_if(builder.fcmp_unordered("uno", value, value))
            else:
                keep_if((builder.fcmp_unordered if self._is_exact else compare)(sign, value, best))

    def expect(self, count: Any) -> None:
        """About so many items will come."""
        self._is_short = self._emit.compare(count, "<=", WORD(FEW))

    def count(self) -> Any:
        return self._emit.builder.load(self._count)

    def value(self) -> Any:
        """If there has been an item."""
        emit, builder = self._emit, self._emit.builder
        found = Typed(builder.load(self._total), self._kind)
        if self._name.startswith("arg"):
            found = Typed(builder.load(self._position), types.intp)
        elif self._name == "mean":
            found = emit.apply(operator.truediv, found, Typed(self.count(), types.intp))
        return emit.cast(found, self._result)

    def answer(self, of_nothing: Callable[[], Any]) -> Any:
        """`of_nothing` emits Numba's answer, or error, for no items."""
        is_empty = (
            FALSE if self._name in _NEED_NO_ITEM else self._emit.compare(self.count(), "==", ZERO)
        )
        return self._emit.choose(is_empty, of_nothing, self.value, likely=False)
