"""See each `MemoryError` of NumPy and Numba as it is made. Neither has a public way."""

from collections.abc import Callable
from typing import Any

from nballoc.compiler import patches


def on_memory_error(callback: Callable[[MemoryError], None]) -> None:
    """Call this once."""
    _watch_numpy(callback)
    _watch_numba(callback)


def _watch_numpy(callback: Callable[[MemoryError], None]) -> None:
    def initialize_and_tell(initialize: Any, error: MemoryError, *args: Any, **kwargs: Any) -> None:
        initialize(error, *args, **kwargs)
        callback(error)

    patches.NUMPY_MEMORY_ERROR.wrap(initialize_and_tell)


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

    patches.UNPICKLE_FOR_NUMBA.wrap(lambda loads, *args, **kwargs: replaced(loads(*args, **kwargs)))
    patches.replace_unpickled(replaced)
