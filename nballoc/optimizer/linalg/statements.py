"""Lower `@`, `np.dot`, `np.vdot` and `np.linalg` to markers, with Numba's checks and errors."""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np import linalg

from nballoc.compiler.language.llvm import POINTER, WORD, call
from nballoc.optimizer.arrays.operations import Operation, Role
from nballoc.optimizer.arrays.variables import Variables, is_array, is_expression
from nballoc.optimizer.linalg.kernels import LARGEST_SYSTEM, Marker
from nballoc.optimizer.linalg.staging import Items
from nballoc.optimizer.lowering.arrays import Arrays, contiguous
from nballoc.optimizer.lowering.emitter import ONE, ZERO, Emitter, Typed
from nballoc.optimizer.lowering.nodes import Stored
from nballoc.optimizer.reasons import Reason

_ITEMS = {types.float32: "s", types.float64: "d", types.complex64: "c", types.complex128: "z"}
_ANY, _VECTOR, _MATRIX = (1, 2), (1,), (2,)
_DIMENSIONS = {  # of each operand. Another package may have added other forms.
    "product": (_ANY, _ANY),
    "vdot": (_VECTOR, _VECTOR),
    "norm": (_ANY,),
    "solve": (_MATRIX, _ANY),
    **dict.fromkeys(("inv", "det", "cholesky"), (_MATRIX,)),
}
_NAMES = {
    **dict.fromkeys([("numpy", "dot"), ("method", "dot")], "product"),
    ("numpy", "vdot"): "vdot",
    **{("numpy.linalg", name): name for name in ("norm", "solve", "inv", "det", "cholesky")},
}
_NOT_SQUARE = "Last 2 dimensions of the array must be square."
_SINGULAR = "Matrix is singular to machine precision."
_LARGEST_EXTENT = 2**31 - 1


def _recognise(statement: Any, variables: Variables) -> tuple[str, list[Any]] | None:
    """The name of a method of `LinearAlgebra`, and its operands."""
    value = statement.value
    if is_expression(statement, "binop") and value.fn is operator.matmul:
        return "product", [value.lhs, value.rhs]
    if not is_expression(statement, "call") or value.vararg or value.varkwarg:
        return None
    callee, keywords = variables.callee(value), dict(value.kws)
    operands = [value.func, *value.args] if callee[0] == "method" else list(value.args)
    if _NAMES.get(callee) == "norm" and operands:
        order = operands.pop() if len(operands) == 2 else keywords.pop("ord", None)
        usual = (None, 2) if getattr(variables.type(operands[0]), "ndim", 0) == 1 else (None,)
        if order is not None and variables.constant(order) not in usual:
            return None
    return (_NAMES[callee], operands) if callee in _NAMES and not keywords else None


def _is_known(name: str, kinds: list[Any]) -> bool:
    if len(kinds) != len(_DIMENSIONS[name]) or not all(map(is_array, kinds)):
        return False
    dtype, pairs = kinds[0].dtype, zip(kinds, _DIMENSIONS[name], strict=True)
    return dtype in _ITEMS and all(k.dtype == dtype and k.aligned and k.ndim in n for k, n in pairs)


class LinearAlgebra:
    """For one block."""

    def __init__(self, emit: Emitter, lowerer: Any, variables: Variables, arrays: Arrays) -> None:
        self._emit, self._lowerer, self._variables, self._arrays = emit, lowerer, variables, arrays
        self._flags = emit.context.fastmath.flags if emit.context.fastmath else set()

    def lower(self, kind: Any, statement: Any) -> Any:
        """The value of an assignment, or None to leave it to Numba."""
        name, variables = _recognise(statement, self._variables) or ("", [])
        kinds = list(map(self._variables.type, variables))
        if not name or not _is_known(name, kinds):
            return None
        if self._flags.isdisjoint({"fast", "reassoc"}):
            self._lowerer.note(Reason.LIBRARY_CALL, ZERO)
            return None
        self._statement, self._dtype = statement, kinds[0].dtype
        self._made: list[Typed] = []
        operands = [Stored(self._emit, self._lowerer.typed(each)) for each in variables]
        result = getattr(self, f"_{name}")(*operands)
        for each in self._made:
            if each is not result:
                self._emit.drop(each)
        declared = self._variables.calltypes[statement.value].return_type
        return self._emit.cast(Typed(self._emit.cast(result, declared), declared), kind)

    # The statements.

    def _product(self, a: Stored, b: Stored, name: str = "product") -> Typed:
        emit, length = self._emit, a.shape[-1]
        sides = " * ".join(("vector", "matrix")[len(each.shape) - 1] for each in (a, b))
        shape = [*a.shape[:-1], *b.shape[1:]]
        is_empty = [emit.compare(length, "==", ZERO)] if shape else []  # Numba then checks nothing
        fits = emit.any([emit.compare(length, "==", b.shape[0]), *is_empty])
        self._require(fits, ValueError, f"incompatible array sizes for np.dot(a, b) ({sides})")
        is_int = (emit.compare(each, "<=", WORD(_LARGEST_EXTENT)) for each in (length, *shape))
        is_int = emit.any([emit.all(is_int), *is_empty])
        self._require(is_int, OverflowError, "array size too large to fit in C int")
        a, b = self._contiguous(a), self._contiguous(b)
        left, right = self._matrix(a, is_row=True), self._matrix(b)
        if not shape:
            return self._number(name, self._dtype, left, right)
        out = self._new(shape, "C")
        self._mark(name, left, right, self._matrix(out, is_row=len(a.shape) == 1))
        return out.array

    def _vdot(self, a: Stored, b: Stored) -> Typed:
        return self._product(a, b, "vdot")

    def _norm(self, x: Stored) -> Typed:
        whole = self._contiguous(x) if len(x.shape) > 1 else x
        return self._number("norm", self._real, self._matrix(whole))

    def _solve(self, a: Stored, b: Stored) -> Typed:
        emit, (rows, n) = self._emit, a.shape
        self._require_finite(a, b)
        message = "Incompatible array sizes, system is not dimensionally valid."
        self._require(emit.compare(rows, "==", b.shape[0]), np.linalg.LinAlgError, message)
        # Numba does not ask for a square. It fails to copy `b`, or else reads past the end of `a`.
        self._require(emit.compare(rows, ">=", n), np.linalg.LinAlgError, _NOT_SQUARE)
        is_square = emit.any([emit.compare(rows, "==", n), emit.compare(n, "==", ZERO)])
        numbas = Operation(self._statement, Role.PRODUCER, "solve", [])
        emit.refuse_unless(is_square, lambda: self._lowerer.as_numba_does(numbas))
        x = self._new([n, *b.shape[1:]], "F" if len(b.shape) > 1 else "C")
        operands = self._matrix(a), self._matrix(b), self._matrix(x), *self._work(n, n)
        for each in operands[:2]:
            each[1] = n
        self._require(self._mark("solve", *operands), np.linalg.LinAlgError, _SINGULAR)
        return x.array

    def _inv(self, a: Stored) -> Typed:
        emit, n = self._emit, self._order_of(a)
        self._require_finite(a)
        is_small = emit.compare(n, "<=", WORD(LARGEST_SYSTEM))
        with emit.builder.if_then(emit.negate(is_small)):
            self._lowerer.note(Reason.WORK_ARRAYS, ZERO)
        x = self._new([n, n], "F")
        operands = self._matrix(a), self._matrix(x), *self._work(n, emit.select(is_small, n, ZERO))
        self._require(self._mark("inv", *operands), np.linalg.LinAlgError, _SINGULAR)
        return x.array

    def _det(self, a: Stored) -> Typed:
        n = self._order_of(a)
        self._require_finite(a)
        kind = types.complex128 if isinstance(self._dtype, types.Complex) else types.float64
        return self._number("det", kind, self._matrix(a), work=self._work(n, n))

    def _cholesky(self, a: Stored) -> Typed:
        n = self._order_of(a)
        root = self._new([n, n], "C")
        is_definite = self._mark("cholesky", self._matrix(a), self._matrix(root))
        self._require(is_definite, np.linalg.LinAlgError, "Matrix is not positive definite.")
        return root.array

    # Errors.

    def _require(self, flag: Any, error: type[Exception], message: str) -> None:
        emit = self._emit
        with emit.builder.if_then(emit.negate(flag), likely=False):
            for each in self._made:
                emit.drop(each)
            emit.context.call_conv.return_user_exc(emit.builder, error, (message,))

    def _order_of(self, a: Stored) -> Any:
        self._require(self._emit.same(a.shape[:1], a.shape[1:]), np.linalg.LinAlgError, _NOT_SQUARE)
        return a.shape[0]

    def _require_finite(self, *arrays: Stored) -> None:
        """Under the flag `nnan`, LLVM removes Numba's test."""
        for array in arrays if self._flags.isdisjoint({"fast", "nnan"}) else ():
            answer = self._number("is_finite", self._real, self._matrix(array)).value
            is_finite = self._emit.builder.fcmp_ordered("==", answer, answer.type(0))
            self._require(is_finite, np.linalg.LinAlgError, "Array must not contain infs or NaNs.")

    # Operands.

    @property
    def _real(self) -> Any:
        return getattr(self._dtype, "underlying_float", self._dtype)

    def _new(self, shape: list[Any], layout: str, dtype: Any = None) -> Stored:
        kind = types.Array(dtype or self._dtype, len(shape), layout)
        self._made.append(Typed(self._arrays.allocate(kind, shape), kind))
        return Stored(self._emit, self._made[-1])

    def _contiguous(self, array: Stored) -> Stored:
        if array.type.is_contig:
            return array
        kind = contiguous(array.type).copy(readonly=False)
        self._made.append(Typed(self._arrays.make(array, kind), kind))
        return Stored(self._emit, self._made[-1])

    def _work(self, n: Any, order: Any) -> list[list[Any]]:
        """Room for the factors of this order, and for LAPACK's pivots."""
        factors, pivots = self._new([order, order], "F"), self._new([n], "C", linalg.F_INT_nbtype)
        return [self._matrix(factors), self._matrix(pivots)]

    def _matrix(self, array: Stored, *, is_row: bool = False) -> list[Any]:
        """A marker's arguments for one operand. The strides follow from the layout, if they can."""
        shape, strides = array.shape, array.strides_for(self._emit, array.shape)
        if len(shape) == 1:
            shape, strides = [ONE, *shape] if is_row else [*shape, ONE], 2 * strides
        return [self._emit.builder.bitcast(array.data, POINTER), *shape, *strides]

    # Markers.

    def _mark(self, name: str, *operands: list[Any]) -> Any:
        """Returns whether it has succeeded. Only products have the function's own flags."""
        own = self._flags if name in ("product", "vdot") else ()
        marker = Marker(name, Items(_ITEMS[self._dtype]), tuple(sorted({"contract", *own})))
        fields = (field for operand in operands for field in operand)
        status = call(self._emit.builder, str(marker), ir.IntType(32), *fields)
        status.callee.attributes.add("nounwind")
        return cgutils.is_null(self._emit.builder, status)

    def _number(self, name: str, kind: Any, *inputs: list[Any], work: Any = ()) -> Typed:
        builder = self._emit.builder
        cell = cgutils.alloca_once(builder, self._emit.context.get_value_type(kind))
        self._mark(name, *inputs, [builder.bitcast(cell, POINTER), ONE, ONE, ZERO, ZERO], *work)
        return Typed(builder.load(cell), kind)
