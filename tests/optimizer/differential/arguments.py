"""The calls that are made of a generated program. All have the same types, so it compiles once."""

import random
from dataclasses import dataclass

import numpy as np

from tests.optimizer.differential.programs import LOG_LENGTH, Program

_LARGE_BYTES = 70_000  # above the size at which a dead block is freed at once
_HUGE_BYTES = 1 << 20  # the C library gives such a block back to the system
_LAYOUTS = ("apart", "same", "shifted", "in the matrix")


@dataclass(frozen=True)
class Call:
    dtype: np.dtype
    is_strided: bool
    rows: int
    length: int
    trips: int
    layout: str
    has_specials: bool

    def __call__(self) -> tuple:
        """Fresh arguments, which are all views of one buffer."""
        n, rows = self.length, self.rows
        items = self._items((rows + 2) * n + 1)
        start = {"apart": n, "same": 0, "shifted": 1, "in the matrix": 2 * n}[self.layout]
        a, b = items[:n], items[start : start + n]
        m = items[2 * n : (rows + 2) * n].reshape(rows, n)
        log = np.zeros(LOG_LENGTH, complex if self.dtype.kind == "c" else float)
        return (
            (a, b[::-1], m[:, ::-1], log, self.trips)
            if self.is_strided
            else (a, b, m, log, self.trips)
        )

    def _items(self, count: int) -> np.ndarray:
        chance = np.random.default_rng(count)
        if self.dtype.kind in "biu":
            return chance.integers(-3, 4, count).astype(self.dtype)
        items = chance.normal(size=count).astype(self.dtype)
        if self.dtype.kind == "c":
            items.imag = chance.normal(size=count)
        if self.has_specials:
            items[chance.integers(count, size=4)] = np.nan, np.inf, -np.inf, -0.0
        return items


def calls(program: Program, seed: int) -> list[Call]:
    """The first call is small, so the function gets a version for its shapes."""
    chance = random.Random(seed)
    first = chance.choice([2, 3, 4])
    lengths = [first, first, 3, 17, 17, 200, _LARGE_BYTES // program.dtype.itemsize]
    lengths += [_HUGE_BYTES // program.dtype.itemsize] * (seed % 3 == 0)
    lengths += [] if program.is_strided else [0, 1]  # these would count as contiguous
    return [
        Call(
            program.dtype,
            program.is_strided,
            rows=2 if layout == "apart" else chance.choice([1, 2, 2, 5]),
            length=length,
            trips=chance.choice([0, 1, 2, 3, 4, 4, 7, 7]),
            layout=layout,
            has_specials=chance.random() < 0.25,
        )
        for length in lengths
        for layout in _LAYOUTS
    ]
