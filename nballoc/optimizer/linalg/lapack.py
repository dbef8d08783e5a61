"""The calls that Numba would make, through its wrappers of BLAS and LAPACK.

Each function has the operands of its namesake in `loops.py`. Those that can fail return a flag
that says so. Results and work arrays are contiguous, and all but a product's and Cholesky's are in
Fortran's order.
"""

from dataclasses import replace
from typing import Any

from llvmlite import ir
from numba.np import linalg

from nballoc.compiler.language.llvm import BYTE, WORD, call
from nballoc.optimizer.linalg.loops import set_to_identity
from nballoc.optimizer.linalg.staging import Code, Items, Matrix, Number, Variable

_STATUS = ir.IntType(32)


def _call(code: Code, name: str, items: Items, *arguments: Any) -> Number:
    """Returns whether LAPACK's `info` is positive. A negative one is fatal, as under Numba."""

    def native(argument: Any) -> Any:
        if isinstance(argument, str):
            return BYTE(ord(argument))
        return argument.address if isinstance(argument, Matrix) else code.word(argument).value

    values = map(native, (items.letter, *arguments))
    status = Number(code, call(code.builder, f"numba_{name}", _STATUS, *values))
    with code.when(status < 0, likely=False):
        call(code.builder, "numba_fatal_error", _STATUS)
    return status > 0


def _scalar(code: Code, value: float, items: Items) -> Matrix:
    cell = Matrix(code, items, code.reserve(items.size), 1, 1, 0, 0)
    cell[0, 0] = code.number(value, items)
    return cell


def _by_columns(a: Matrix) -> tuple[Any, Any, Any]:
    """BLAS's view of a contiguous matrix: whether to transpose, and the shape in memory."""
    code = a.code
    is_fortran = a.row_stride.equals(a.items.size)
    transpose = code.select(is_fortran, *(Number(code, BYTE(ord(each))) for each in "nt"))
    rows = code.select(is_fortran, a.rows, a.columns)
    return transpose, rows, code.select(is_fortran, a.columns, a.rows)


def product(code: Code, a: Matrix, b: Matrix, out: Matrix) -> None:
    """The operands are contiguous, and the result is in C's order: BLAS makes its transpose."""
    one, zero = (_scalar(code, each, out.items) for each in (1.0, 0.0))
    is_row, is_column = out.rows.equals(1), out.columns.equals(1)
    with code.when(is_row & is_column):
        _call(code, "xxdot", out.items, "\0", a.columns, a, b, out)
    for is_case, matrix, vector in ((is_column & ~is_row, a, b), (is_row & ~is_column, b.T, a)):
        with code.when(is_case):
            how, rows, columns = _by_columns(matrix)
            sides = one, matrix, rows, vector, zero, out
            _call(code, "xxgemv", out.items, how, rows, columns, *sides)
    with code.when(~(is_row | is_column)):
        (how_b, step_b, _), (how_a, step_a, _) = _by_columns(b.T), _by_columns(a.T)
        shape = out.columns, out.rows, a.columns
        operands = one, b, step_b, a, step_a, zero, out, out.columns
        _call(code, "xxgemm", out.items, how_b, how_a, *shape, *operands)


def conjugate_product(code: Code, a: Matrix, b: Matrix, out: Matrix) -> None:
    _call(code, "xxdot", out.items, "\1", a.columns, a, b, out)


def norm(code: Code, x: Matrix, out: Matrix) -> None:
    """A matrix is contiguous. A vector's items are visited in the order of their addresses."""
    is_reversed = (x.row_stride < 0) & (x.rows > 0)
    stride = code.select(is_reversed, x.row_stride * -1, x.row_stride)
    step = code.select(x.columns.equals(1), stride / x.items.size, code.word(1))
    start = code.select(is_reversed, (x.rows - 1) * x.row_stride, code.word(0))
    first = Number(code, code.builder.gep(x.address, [start.value]))
    _call(code, "xxnrm2", x.items, x.rows * x.columns, first, step, out)


def solve(code: Code, a: Matrix, b: Matrix, x: Matrix, work: Matrix, pivots: Matrix) -> Number:
    x.T.assign(b.T)
    return _solve_in_place(code, a, x, work, pivots)


def _solve_in_place(code: Code, a: Matrix, x: Matrix, work: Matrix, pivots: Matrix) -> Number:
    work.T.assign(a.T)
    return _call(code, "xgesv", a.items, a.rows, x.columns, work, a.rows, pivots, x, a.rows)


def inverse(code: Code, a: Matrix, x: Matrix, work: Matrix, pivots: Matrix) -> Number:
    """Only a small matrix has a work array. With that, nothing is taken from the heap."""
    n, has_failed = a.rows, Variable(code, code.flag(False))
    with code.when(work.rows > 0):
        set_to_identity(code, x)
        has_failed.value = _solve_in_place(code, a, x, work, pivots)
    with code.when(work.rows.equals(0)):
        x.T.assign(a.T)
        has_failed.value = _call(code, "xxgetrf", a.items, n, n, x, n, pivots)
        with code.when(~has_failed.value):
            has_failed.value = _call(code, "ez_xxgetri", a.items, n, x, n, pivots)
    return has_failed.value


def determinant(code: Code, a: Matrix, out: Matrix, work: Matrix, pivots: Matrix) -> None:
    """It adds logarithms, so that only the result can overflow."""
    work.T.assign(a.T)
    is_singular = _call(code, "xxgetrf", a.items, a.rows, a.rows, work, a.rows, pivots)
    sign, logarithm = Variable(code, code.number(1.0, out.items)), Variable(code, out.zero.real)
    for k in code.range(0, a.rows):
        pivot = work[k, k].widened()
        magnitude = _magnitude(code, pivot)
        unit = pivot / magnitude
        sign.value *= code.select(_pivot_row(code, pivots, k).equals(k + 1), unit, -unit)
        logarithm.value += magnitude.apply("log")
    out[0, 0] = code.select(is_singular, out.zero, sign.value * logarithm.value.apply("exp"))


def _magnitude(code: Code, item: Any) -> Any:
    if isinstance(item, Number):
        return item.apply("fabs")
    parts = [each.value for each in item.parts]
    return Number(code, call(code.builder, "hypot", parts[0].type, *parts))


def _pivot_row(code: Code, pivots: Matrix, k: Number) -> Number:
    builder, integer = code.builder, ir.IntType(linalg.F_INT_nbtype.bitwidth)
    address = builder.gep(builder.bitcast(pivots.address, integer.as_pointer()), [k.value])
    return Number(code, builder.sext(builder.load(address), WORD))


def cholesky(code: Code, a: Matrix, root: Matrix) -> Number:
    """The result is in C's order, so that its lower triangle is LAPACK's upper one."""
    root = replace(root, column_stride=root.items.size)  # so that LLVM sees it
    for i in code.range(0, a.rows):
        for j in code.range(0, i + 1):
            root[i, j] = a[i, j]
        for j in code.range(i + 1, a.rows):
            root[i, j] = root.zero
    return _call(code, "xxpotrf", a.items, "U", a.rows, root, a.rows)
