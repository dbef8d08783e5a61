"""Compile one source with `numba.njit` and with `nballoc.njit`, and compare all that a call shows.

A source defines `main`. In it `jit` is the decorator under test, and `plain` is always Numba's.
"""

import functools
import gc
import warnings
from collections.abc import Callable

import numba
import numpy as np
from numba.typed import Dict, List

import nballoc
from tests.optimizer.differential import classes
from tests.optimizer.support import counting

NAMES = {"np": np, "numba": numba, "plain": numba.njit, "List": List, "Dict": Dict} | classes.NAMES


def define(source: str, jit: Callable) -> Callable:
    namespace = NAMES | {"__name__": "program", "jit": jit}
    exec(compile(source, "<program>", "exec"), namespace)
    return namespace["main"]


@functools.cache
def _compile_first_broadcasts() -> None:
    """Their errors name a line of Numba's own, and so would favour whoever compiles first."""
    for model in ("python", "numpy"):
        numba.njit("f8[::1](f8[::1])", error_model=model)(lambda a: -a)


class Pair:
    def __init__(self, source: str) -> None:
        _compile_first_broadcasts()
        self.plain, self.optimized = define(source, numba.njit), define(source, nballoc.njit)

    def numba_compiles(self, make_arguments: Callable[[], tuple]) -> bool:
        try:
            with warnings.catch_warnings(action="ignore", category=numba.NumbaWarning):
                _compile(self.plain, make_arguments())
        except (AssertionError, NotImplementedError, numba.TypingError):  # as on some layouts
            return False
        return True

    def check(self, make_arguments: Callable[[], tuple], *, may_leak: bool = True) -> None:
        """`make_arguments` gives equal, fresh arguments every time.

        With `may_leak`, for plain helpers that make what they return, Numba's leak is the bound.
        """
        __tracebackhide__ = True
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", numba.NumbaWarning)
            warnings.filterwarnings("error", "nballoc compiles", RuntimeWarning)
            expected, plain_leak = _observe(self.plain, make_arguments)
            actual, leak = _observe(self.optimized, make_arguments)
        faults = [
            f"{what}: Numba has {expected.get(what)!r:.300}, nballoc has {actual.get(what)!r:.300}"
            for what in expected | actual
            if expected.get(what) != actual.get(what)
        ]
        # Numba leaks after an error, even a caught one. Otherwise its own count is zero.
        if not 0 <= leak <= plain_leak * may_leak:
            faults.append(f"blocks leaked: Numba has {plain_leak}, nballoc has {leak}")
        assert not faults, "\n".join([*faults, f"with {make_arguments}"])


def _observe(function, make_arguments) -> tuple[dict[str, object], int]:
    """What one call shows, and how many blocks it leaks."""
    _compile(function, make_arguments())
    with counting() as counts:
        seen = _call(function, make_arguments())
        gc.collect(0)
    return seen, counts.made - counts.freed


def _compile(function, arguments) -> None:
    """As a call would, so that an error in compiling is not taken for the program's own."""
    if tuple(map(numba.typeof, arguments)) not in function.overloads:
        function._compile_for_args(*arguments)


def _call(function, arguments) -> dict[str, object]:
    seen, values = {}, {}
    try:
        result = function(*arguments)
        values |= _leaves("result", list(result) if hasattr(result, "__next__") else result)
    except Exception as error:
        seen["error"] = type(error), str(error)
    values = dict(_leaves("arguments", arguments)) | values
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    for name, value in values.items():
        seen[f"{name} type"] = type(value), np.asarray(value).dtype
        seen[f"{name} bits"] = _Bits(value)
    for name, array in arrays.items():
        seen[f"{name} layout"] = array.shape, array.strides, array.flags.writeable
        seen[f"{name} aliases"] = [
            (other_name, other is array, other.ctypes.data - array.ctypes.data)
            for other_name, other in arrays.items()
            if np.may_share_memory(array, other)
        ]
    return seen


def _leaves(name: str, value):
    if isinstance(value, tuple | list | List):
        for at, item in enumerate(value):
            yield from _leaves(f"{name}[{at}]", item)
    elif hasattr(value, "_numba_type_"):
        for field in value._numba_type_.struct:
            yield from _leaves(f"{name}.{field}", getattr(value, field))
    elif value is not None:
        yield name, value


class _Bits:
    """A copy of some numbers. It equals another with the same bits, and any NaN equals any NaN."""

    def __init__(self, value) -> None:
        self._items = np.array(value, order="C").ravel()
        if self._items.dtype.kind in "fc":
            parts = self._items.view(self._items.real.dtype)
            parts[np.isnan(parts)] = np.nan

    def __eq__(self, other) -> bool:
        return isinstance(other, _Bits) and self._items.tobytes() == other._items.tobytes()

    def __repr__(self) -> str:
        return np.array2string(self._items, threshold=8, floatmode="unique")
