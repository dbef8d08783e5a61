"""Explain the `MemoryError` that NumPy or Numba raises when a hook has no memory for it."""

import functools
from contextlib import suppress
from typing import Any

from nballoc import system
from nballoc.allocators.failures import last_error
from nballoc.compiler.runtime.memory_errors import on_memory_error
from nballoc.errors import AllocationError
from nballoc.kernels.tables import FAILURE, view

_UNTOLD, _TOLD = 1, 2


def _refused() -> Any:
    return view(system.thread_record(), FAILURE)["refused"].data


def _add_note(error: MemoryError) -> None:
    """Numba makes each error twice, so a refusal that has been told is told again."""
    if _refused()[0] and isinstance(reason := last_error(), AllocationError):
        _refused()[0] = _TOLD
        error.add_note(f"nballoc {reason}")


def explain(error: BaseException) -> None:
    """For an error that nobody has caught. NumPy makes some, as in `resize`, out of sight."""
    if type(error) is MemoryError and _refused()[0] == _UNTOLD:
        _add_note(error)


def forget_refusal() -> None:
    _refused()[0] = 0


@functools.cache
def prepare() -> None:
    """If this fails, Numba's error still gets its note as it leaves the `use` block."""
    forget_refusal()
    with suppress(ImportError, AttributeError):
        on_memory_error(_add_note)
