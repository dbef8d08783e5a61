"""The algorithms for small matrices. Each returns whether its result can be trusted.

They do the ordinary case only. A pivot that is lost in rounding, a number near the end of the
range, an infinity and a NaN all make the answer no, and LAPACK then does the work again. So it is
LAPACK that decides whether a matrix is singular, as it does under Numba.
"""

import math
from typing import Any

from nballoc.optimizer.linalg.staging import Code, Items, Matrix, Variable, size, square


def _is_in_range(magnitude: Any, items: Items) -> Any:
    """Whether its square, and that of its reciprocal, are far from overflow and underflow."""
    largest = 2.0 ** (480 if items.is_double else 56)
    return (magnitude > 1 / largest) & (magnitude < largest)


def _is_sound(pivot: Any, scale: Any, items: Items) -> Any:
    """`scale` bounds the numbers of which the pivot is the difference."""
    noise = 2.0 ** (-32 if items.is_double else -14)
    return (pivot > scale * noise) & _is_in_range(pivot, items)


def is_finite(code: Code, a: Matrix, out: Matrix) -> Any:
    """It gives 0 if so, and else 1."""
    all_finite = Variable(code, code.flag(True))
    for at in a.indices():
        for part in a[at].parts:
            all_finite.value &= size(part) < math.inf
    out[0, 0] = code.select(all_finite.value, out.zero, code.number(1.0, out.items))
    return True


def product(code: Code, a: Matrix, b: Matrix, out: Matrix) -> Any:
    for i, j in out.indices():
        out[i, j] = code.sum((a[i, k] * b[k, j] for k in code.range(0, a.columns)), out.zero)
    return True


def product_in_lanes(code: Code, a: Matrix, b: Matrix, out: Matrix) -> None:
    """Each row of the result is a sum of the rows of `b`, which stay in vector registers."""
    rows = b.rows_in_lanes()
    for i in code.loop(0, out.rows):
        terms = (a[i, k].in_lanes(b.columns) * row for k, row in enumerate(rows))
        out.set_row(i, code.sum(terms, out.zero.in_lanes(b.columns)))


def conjugate_product(code: Code, a: Matrix, b: Matrix, out: Matrix) -> Any:
    terms = (a[0, k].conjugate() * b[k, 0] for k in code.range(0, a.columns))
    out[0, 0] = code.sum(terms, out.zero)
    return True


def norm(code: Code, x: Matrix, out: Matrix) -> Any:
    """Squares that underflow do no harm if their sum is far above them."""
    total = code.sum((square(x[at]) for at in x.indices()), out.zero)
    out[0, 0] = total.apply("sqrt")
    largest = 2.0 ** (960 if x.items.is_double else 96)
    return (total > 1 / largest) & (total < largest)


def solve(code: Code, a: Matrix, b: Matrix, x: Matrix, work: Matrix, _: Matrix) -> Any:
    x.assign(b)
    return _solve_in_place(code, a, x, work)


def inverse(code: Code, a: Matrix, x: Matrix, work: Matrix, _: Matrix) -> Any:
    set_to_identity(code, x)
    return _solve_in_place(code, a, x, work)


def determinant(code: Code, a: Matrix, out: Matrix, work: Matrix, _: Matrix) -> Any:
    """It multiplies in double precision, as Numba does."""
    work.assign(a)
    result = Variable(code, code.number(1.0, out.items))
    is_trusted = Variable(code, code.flag(True))
    for k in code.range(0, a.rows):
        is_odd = _choose_pivot(code, k, work)
        result.value *= code.select(is_odd, -work[k, k], work[k, k]).widened()
        is_trusted.value &= _has_sound_pivot(code, k, work)
        is_trusted.value &= _is_in_range(size(result.value), out.items)
        _eliminate(code, k, work)
    out[0, 0] = result.value
    return is_trusted.value


def cholesky(code: Code, a: Matrix, root: Matrix) -> Any:
    """It reads only the lower triangle, and the real part of the diagonal."""
    is_trusted = Variable(code, code.flag(True))
    for j in code.range(0, a.rows):
        diagonal = a[j, j].real
        known = (square(root[j, k]) for k in code.range(0, j))
        pivot = diagonal - code.sum(known, root.zero.real)
        is_trusted.value &= _is_sound(pivot, diagonal, a.items)
        length = pivot.apply("sqrt")
        root[j, j], factor = code.number(1.0, a.items) * length, length.reciprocal()
        for i in code.range(j + 1, a.rows):
            terms = (root[i, k] * root[j, k].conjugate() for k in code.range(0, j))
            root[i, j], root[j, i] = (a[i, j] - code.sum(terms, root.zero)) * factor, root.zero
    return is_trusted.value


def set_to_identity(code: Code, x: Matrix) -> None:
    for at in x.indices():
        x[at] = x.zero
    for k in code.range(0, x.rows):
        x[k, k] = code.number(1.0, x.items)


# Gaussian elimination with partial pivoting. The right sides follow each step.


def _solve_in_place(code: Code, a: Matrix, x: Matrix, work: Matrix) -> Any:
    work.assign(a)
    is_trusted = Variable(code, code.flag(True))
    for k in code.range(0, a.rows):
        _choose_pivot(code, k, work, x)
        is_trusted.value &= _has_sound_pivot(code, k, work)
        _eliminate(code, k, work, x)
    for step in code.range(0, a.rows):
        k = a.rows - step - 1
        for j in code.range(0, x.columns):
            known = (work[k, i] * x[i, j] for i in code.range(k + 1, a.rows))
            x[k, j] = (x[k, j] - code.sum(known, x.zero)) * work[k, k]
    return is_trusted.value


def _choose_pivot(code: Code, k: Any, work: Matrix, *sides: Matrix) -> Any:
    """Swap row `k` with each later one that has a larger item. Returns the swaps' parity.

    Every index stays a constant in straight-line code, so the matrix can stay in registers.
    """
    is_odd = Variable(code, code.flag(False))
    for i in code.range(k + 1, work.rows):
        is_larger = size(work[i, k]) > size(work[k, k])
        with code.only_needed_if(is_larger):
            for matrix, first in ((work, k), *((each, 0) for each in sides)):
                for j in code.range(first, matrix.columns):
                    upper, lower = matrix[k, j], matrix[i, j]
                    matrix[k, j] = code.select(is_larger, lower, upper)
                    matrix[i, j] = code.select(is_larger, upper, lower)
        is_odd.value ^= is_larger
    return is_odd.value


def _has_sound_pivot(code: Code, k: Any, work: Matrix) -> Any:
    """No multiplier exceeds one by much, so the items above it bound what was subtracted."""
    above = code.sum((size(work[i, k]) for i in code.range(0, k)), work.zero.real)
    return _is_sound(size(work[k, k]), above, work.items)


def _eliminate(code: Code, k: Any, work: Matrix, *sides: Matrix) -> None:
    """It leaves the pivot's reciprocal in its place."""
    work[k, k] = work[k, k].reciprocal()
    for i in code.range(k + 1, work.rows):
        multiplier = work[i, k] * work[k, k]
        for matrix, first in ((work, k + 1), *((each, 0) for each in sides)):
            for j in code.range(first, matrix.columns):
                matrix[i, j] -= multiplier * matrix[k, j]
