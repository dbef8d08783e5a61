"""See each `MemoryError` of NumPy and Numba as it is made. Neither has a public way."""

import importlib
from collections.abc import Callable
from typing import Any

from numba.core import serialize


def on_memory_error(callback: Callable[[MemoryError], None]) -> None:
    """Call this once."""
    _watch_numpy(callback)
    _watch_numba(callback)


def _watch_numpy(callback: Callable[[MemoryError], None]) -> None:
    kind = importlib.import_module("numpy._core._exceptions")._ArrayMemoryError
    initialize = kind.__init__

    def initialize_and_tell(error: MemoryError, *args: Any, **kwargs: Any) -> None:
        initialize(error, *args, **kwargs)
        callback(error)

    kind.__init__ = initialize_and_tell


def _watch_numba(callback: Callable[[MemoryError], None]) -> None:
    """Compiled code raises from a pickle of `(class, arguments, place)`, which Numba loads once."""

    class Maker(MemoryError):
        def __new__(cls, *args: Any) -> Any:
            error = MemoryError(*args)
            callback(error)
            return error

    def replaced(value: Any) -> Any:
        is_raise = type(value) is tuple and len(value) == 3 and value[0] is MemoryError
        return (Maker, *value[1:]) if is_raise and "Allocation failed" in str(value[1]) else value

    module: Any = serialize
    loads, memo = module.cloudpickle.loads, module._unpickled_memo
    module.cloudpickle.loads = lambda *args, **kwargs: replaced(loads(*args, **kwargs))
    memo.update({key: replaced(value) for key, value in memo.copy().items()})
