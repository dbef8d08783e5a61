"""What each marker stands for, and up to which size our own loops are the faster.

A marker is a call of `nballoc.linalg.<kernel>.<items>.<flags>`. It has five arguments for each
operand: the address, the two extents and the two strides. The inputs come first, then the result,
and then any work arrays. It gives 1 if the matrix is singular or not positive definite, and else 0.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from nballoc.optimizer.linalg import lapack, loops
from nballoc.optimizer.linalg.staging import Items
from nballoc.optimizer.markers import LINEAR_ALGEBRA

FIELDS = 5
_FEWEST_IN_LANES = 100
LARGEST_KNOWN = 16  # of any extent for which a routine is made
LARGEST_SYSTEM = 12  # that our loops invert


class Kernel(NamedTuple):
    """A measure of the work, from the inputs' shapes, decides between the three ways to do it."""

    loops: Callable[..., Any]
    lapack: Callable[..., Any] | None
    inputs: int
    work: Callable[..., Any]
    most_straight: int  # for real items; complex ones count double
    most_looped: int

    @property
    def may_doubt(self) -> bool:
        return self.loops not in (loops.is_finite, loops.product, loops.conjugate_product)


def _items_of(a: Any, *_: Any) -> Any:
    return a.rows * a.columns


def _terms_of(a: Any, b: Any) -> Any:
    """BLAS gains most on a long sum, whose terms it adds side by side."""
    return (a.rows * b.columns + 4) * a.columns


def _items_of_both(a: Any, b: Any) -> Any:
    return a.rows * (a.columns + b.columns)


KERNELS = {
    "is_finite": Kernel(loops.is_finite, None, 1, _items_of, 64, 0),
    "product": Kernel(loops.product, lapack.product, 2, _terms_of, 320, 150),
    "vdot": Kernel(loops.conjugate_product, lapack.conjugate_product, 2, _terms_of, 160, 100),
    "norm": Kernel(loops.norm, lapack.norm, 1, _items_of, 64, 32),
    "solve": Kernel(loops.solve, lapack.solve, 2, _items_of_both, 72, 288),
    "inv": Kernel(loops.inverse, lapack.inverse, 1, _items_of, 36, LARGEST_SYSTEM**2),
    "det": Kernel(loops.determinant, lapack.determinant, 1, _items_of, 36, 256),
    "cholesky": Kernel(loops.cholesky, lapack.cholesky, 1, _items_of, 64, 256),
}


class Marker(NamedTuple):
    name: str
    items: Items
    flags: tuple[str, ...]

    def __str__(self) -> str:
        return LINEAR_ALGEBRA + ".".join((self.name, self.items.letter, *self.flags))

    @classmethod
    def named(cls, callee: str) -> Self:
        name, letter, *flags = callee.removeprefix(LINEAR_ALGEBRA).split(".")
        return cls(name, Items(letter), tuple(flags))

    @property
    def kernel(self) -> Kernel:
        return KERNELS[self.name]

    @property
    def result(self) -> Items:
        if self.name in ("norm", "is_finite"):
            return self.items.real
        return self.items.wide if self.name == "det" else self.items

    def suits_straight_code(self, shapes: Sequence[Any]) -> bool:
        work = self.kernel.work(*shapes[: self.kernel.inputs]) << self.items.is_complex
        return bool(work <= self.kernel.most_straight)

    def suits_lanes(self, shapes: Sequence[Any]) -> bool:
        """A smaller product is better left in scalar registers, among the code around it."""
        if self.name != "product" or self.items.is_complex:
            return False
        a, b, _ = shapes
        return bool(a.rows > 2 and b.columns > 3 and _terms_of(a, b) > _FEWEST_IN_LANES)
