"""Numbers and matrices whose arithmetic emits LLVM code, so that an algorithm reads as Python.

The same algorithm gives loops if its extents are `Number`s, and straight-line code if they are
Python's integers.
"""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partialmethod
from typing import Any, NamedTuple, Self

from llvmlite import ir
from numba.core import cgutils

from nballoc.compiler.language.llvm import POINTER, WORD, call

DOUBLE = ir.DoubleType()
_ON_WORDS = {"fadd": "add", "fsub": "sub", "fmul": "mul", "fdiv": "sdiv"}


class Items(NamedTuple):
    """The type of a matrix's items."""

    letter: str  # BLAS's name for it

    @property
    def is_complex(self) -> bool:
        return self.letter in "cz"

    @property
    def is_double(self) -> bool:
        return self.letter in "dz"

    @property
    def part(self) -> Any:
        return DOUBLE if self.is_double else ir.FloatType()

    @property
    def size(self) -> int:
        return 4 << (self.is_double + self.is_complex)

    @property
    def real(self) -> "Items":
        return Items("d" if self.is_double else "s")

    @property
    def wide(self) -> "Items":
        return Items("z" if self.is_complex else "d")


class Number:
    """A float, a word or a flag. A comparison with a NaN is false."""

    def __init__(self, code: "Code", value: Any) -> None:
        self.code, self.value = code, value

    def _like(self, other: Any) -> Any:
        return other.value if isinstance(other, Number) else self.value.type(other)

    def _binary(self, name: str, other: Any) -> Any:
        if isinstance(other, Complex):
            return NotImplemented
        is_word = isinstance(self.value.type, ir.IntType)
        emit = getattr(self.code.builder, _ON_WORDS.get(name, name) if is_word else name)
        flags = () if is_word else self.code.flags
        return Number(self.code, emit(self.value, self._like(other), flags=flags))

    def _compare(self, sign: str, other: Any) -> "Number":
        builder, is_word = self.code.builder, isinstance(self.value.type, ir.IntType)
        compare = builder.icmp_signed if is_word else builder.fcmp_ordered
        return Number(self.code, compare(sign, self.value, self._like(other)))

    __add__ = __radd__ = partialmethod(_binary, "fadd")
    __sub__ = partialmethod(_binary, "fsub")
    __mul__ = __rmul__ = partialmethod(_binary, "fmul")
    __truediv__ = partialmethod(_binary, "fdiv")
    __and__ = __rand__ = partialmethod(_binary, "and_")
    __or__ = __ror__ = partialmethod(_binary, "or_")
    __xor__ = partialmethod(_binary, "xor")
    __lt__ = partialmethod(_compare, "<")
    __le__ = partialmethod(_compare, "<=")
    __gt__ = partialmethod(_compare, ">")
    equals = partialmethod(_compare, "==")

    def __bool__(self) -> bool:
        raise TypeError("this number is known only when the code runs")

    def __neg__(self) -> "Number":
        return Number(self.code, self.code.builder.fneg(self.value))

    def __invert__(self) -> "Number":
        return Number(self.code, self.code.builder.not_(self.value))

    def apply(self, intrinsic: str) -> "Number":
        name = f"llvm.{intrinsic}.{self.value.type.intrinsic_name}"
        return Number(self.code, call(self.code.builder, name, self.value.type, self.value))

    def in_lanes(self, count: int) -> "Number":
        """A vector that has it in each lane."""
        builder, kind = self.code.builder, ir.VectorType(self.value.type, count)
        first = builder.insert_element(kind(None), self.value, WORD(0))
        zeros = ir.VectorType(ir.IntType(32), count)(None)
        return Number(self.code, builder.shuffle_vector(first, first, zeros))

    def widened(self) -> "Number":
        return Number(self.code, self.code.builder.fpext(self.value, DOUBLE))

    # What it shares with `Complex`.

    @property
    def parts(self) -> list["Number"]:
        return [self]

    @property
    def real(self) -> "Number":
        return self

    def conjugate(self) -> "Number":
        return self

    def reciprocal(self) -> "Number":
        return Number(self.code, self._like(1.0)) / self


@dataclass
class Complex:
    real: Any
    imag: Any

    @property
    def parts(self) -> list[Number]:
        return [self.real, self.imag]

    def __add__(self, other: "Complex") -> "Complex":
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: "Complex") -> "Complex":
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Any) -> "Complex":
        if not isinstance(other, Complex):
            return Complex(self.real * other, self.imag * other)
        return Complex(
            self.real * other.real - self.imag * other.imag,
            self.real * other.imag + self.imag * other.real,
        )

    __rmul__ = __mul__

    def __truediv__(self, real: Any) -> "Complex":
        return Complex(self.real / real, self.imag / real)

    def __neg__(self) -> "Complex":
        return Complex(-self.real, -self.imag)

    def conjugate(self) -> "Complex":
        return Complex(self.real, -self.imag)

    def reciprocal(self) -> "Complex":
        """The square of its magnitude must be in range."""
        return self.conjugate() * square(self).reciprocal()

    def widened(self) -> "Complex":
        return Complex(self.real.widened(), self.imag.widened())


def _of_parts(parts: Iterable[Number]) -> Any:
    real, *imaginary = parts
    return Complex(real, *imaginary) if imaginary else real


def square(item: Any) -> Any:
    """Of its magnitude."""
    first, *rest = (part * part for part in item.parts)
    return sum(rest, first)


def size(item: Any) -> Any:
    """The measure by which LAPACK chooses pivots: the sum of the parts' magnitudes."""
    first, *rest = (part.apply("fabs") for part in item.parts)
    return sum(rest, first)


class Code:
    """The body of one routine. `flags` are LLVM's fast-math flags for its arithmetic."""

    def __init__(self, function: Any, flags: tuple[str, ...], is_straight: bool) -> None:
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.flags, self.is_straight = flags, is_straight

    def number(self, value: float, items: Items) -> Any:
        parts = [value, 0.0][: 1 + items.is_complex]
        return _of_parts(Number(self, items.part(each)) for each in parts)

    def word(self, value: Any) -> Number:
        return value if isinstance(value, Number) else Number(self, WORD(value))

    def flag(self, value: Any) -> Number:
        return value if isinstance(value, Number) else Number(self, ir.IntType(1)(value))

    def range(self, start: Any, stop: Any) -> Iterator[Any]:
        return iter(range(start, stop)) if self.is_straight else self.loop(start, stop)

    def loop(self, start: Any, stop: Any) -> Iterator[Number]:
        ends = self.word(start).value, self.word(stop).value
        with cgutils.for_range_slice(self.builder, *ends, WORD(1)) as (index, _):
            yield Number(self, index)

    def when(self, flag: Number, likely: bool | None = None) -> AbstractContextManager[Any]:
        return self.builder.if_then(flag.value, likely)

    def only_needed_if(self, flag: Number) -> AbstractContextManager[Any]:
        """For code that changes nothing otherwise. A loop skips it."""
        return nullcontext() if self.is_straight else self.when(flag)

    def select(self, flag: Any, if_so: Any, if_not: Any) -> Any:
        pairs = zip(if_so.parts, if_not.parts, strict=True)
        choose, condition = self.builder.select, self.flag(flag).value
        return _of_parts(Number(self, choose(condition, a.value, b.value)) for a, b in pairs)

    def sum(self, terms: Iterable[Any], zero: Any) -> Any:
        """The terms may come from a generator that loops over `range`."""
        total = Variable(self, zero)
        for term in terms:
            total.value += term
        return total.value

    def reserve(self, nbytes: int) -> Any:
        """The address of room in the frame."""
        with self.builder.goto_entry_block():
            room = self.builder.alloca(ir.ArrayType(WORD, -(-nbytes // 8)))
        return self.builder.bitcast(room, POINTER)


class Variable:
    """What a loop carries. Straight-line code needs no memory for it."""

    def __init__(self, code: Code, value: Any) -> None:
        self._code, self._value = code, value
        parts = [] if code.is_straight else value.parts
        self._cells = [cgutils.alloca_once_value(code.builder, each.value) for each in parts]

    @property
    def value(self) -> Any:
        loaded = (Number(self._code, self._code.builder.load(cell)) for cell in self._cells)
        return _of_parts(loaded) if self._cells else self._value

    @value.setter
    def value(self, value: Any) -> None:
        self._value = value
        for part, cell in zip(value.parts, self._cells, strict=False):
            self._code.builder.store(part.value, cell)


@dataclass
class Matrix:
    """Items in memory. A vector has one column, and a number one item."""

    code: Code
    items: Items
    address: Any
    rows: Any
    columns: Any
    row_stride: Any  # in bytes
    column_stride: Any

    @property
    def T(self) -> Self:
        strides = {"row_stride": self.column_stride, "column_stride": self.row_stride}
        return replace(self, rows=self.columns, columns=self.rows, **strides)

    @property
    def fields(self) -> list[Any]:
        """As a marker has them."""
        words = self.rows, self.columns, self.row_stride, self.column_stride
        return [self.address, *(self.code.word(each).value for each in words)]

    @property
    def zero(self) -> Any:
        return self.code.number(0.0, self.items)

    def indices(self) -> Iterator[tuple[Any, Any]]:
        for i in self.code.range(0, self.rows):
            for j in self.code.range(0, self.columns):
                yield i, j

    def assign(self, source: "Matrix") -> None:
        for index in self.indices():
            self[index] = source[index]

    def _addresses(self, i: Any, j: Any) -> list[Any]:
        builder = self.code.builder
        offset = self.code.word(i * self.row_stride + j * self.column_stride)
        start = builder.gep(self.address, [offset.value], inbounds=True)
        real = builder.bitcast(start, self.items.part.as_pointer())
        return [real, builder.gep(real, [WORD(1)])] if self.items.is_complex else [real]

    def __getitem__(self, index: tuple[Any, Any]) -> Any:
        load = self.code.builder.load
        return _of_parts(Number(self.code, load(each)) for each in self._addresses(*index))

    def __setitem__(self, index: tuple[Any, Any], item: Any) -> None:
        for part, address in zip(item.parts, self._addresses(*index), strict=True):
            self.code.builder.store(part.value, address)

    # Whole rows of real items, as vectors. The number of columns must be known.

    def rows_in_lanes(self) -> list[Number]:
        code, builder = self.code, self.code.builder
        zero = self.zero.in_lanes(self.columns).value
        cells = [cgutils.alloca_once(builder, zero.type) for _ in range(self.rows)]
        are_adjacent = self.column_stride.equals(self.items.size)
        with code.when(are_adjacent):
            for i, cell in enumerate(cells):
                builder.store(builder.load(self._row_at(i), align=1), cell)
        with code.when(~are_adjacent):
            for i, cell in enumerate(cells):
                row = zero
                for j in range(self.columns):
                    row = builder.insert_element(row, self[i, j].value, WORD(j))
                builder.store(row, cell)
        return [Number(code, builder.load(cell)) for cell in cells]

    def set_row(self, i: Any, row: Number) -> None:
        """Its items must be adjacent."""
        self.code.builder.store(row.value, self._row_at(i), align=1)

    def _row_at(self, i: Any) -> Any:
        kind = ir.VectorType(self.items.part, self.columns)
        return self.code.builder.bitcast(self._addresses(i, 0)[0], kind.as_pointer())


class Registers(Matrix):
    """A matrix for straight-line code. It loads each item once, and stores none."""

    def __init__(self, matrix: Matrix) -> None:
        super().__init__(**vars(matrix))
        self._held: dict[tuple[int, int], Any] = {}

    def __getitem__(self, index: tuple[Any, Any]) -> Any:
        if index not in self._held:
            self._held[index] = super().__getitem__(index)
        return self._held[index]

    def __setitem__(self, index: tuple[Any, Any], item: Any) -> None:
        self._held[index] = item
