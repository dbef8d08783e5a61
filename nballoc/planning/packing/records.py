"""Records that hold a kernel's counters and the addresses of its arrays.

The kernels run in slices, and keep all their state here. Between slices Python looks at the
clock, answers Ctrl-C, and grows arrays.
"""

from typing import Any

import numpy as np

from nballoc.planning.arrays import Ints

INFINITY = 2**62
SLICE = 5_000_000  # elementary steps: some milliseconds
DONE, PAUSED, NEEDS_ROOM = range(3)


def record_type(*names: str) -> np.dtype[Any]:
    return np.dtype([(name, np.int64) for name in names], align=True)


class Record:
    """Setting a field to an array stores its address, and keeps the array alive."""

    def __init__(self, dtype: np.dtype[Any], **fields: int | Ints) -> None:
        self._memory = np.zeros(1, dtype)
        self._arrays: dict[str, Ints] = {}
        self.address: int = self._memory.ctypes.data
        self.set(**fields)

    def set(self, **fields: int | Ints) -> None:
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                self._arrays[name] = np.ascontiguousarray(value, np.int64)
                value = self._arrays[name].ctypes.data
            self._memory[name] = value

    def __getitem__(self, name: str) -> Any:
        return self._arrays[name] if name in self._arrays else int(self._memory[name][0])

    def double(self, name: str) -> int:
        """Make an array twice as long. Returns its new length."""
        longer = np.empty(2 * len(self[name]), np.int64)
        longer[: len(self[name])] = self[name]
        self.set(**{name: longer})
        return len(longer)


def zeros(count: int) -> Ints:
    return np.zeros(count, np.int64)
