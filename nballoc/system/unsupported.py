"""Any other system. What needs none of its calls works there, and the rest is refused."""

import sys
import sysconfig
from collections.abc import Callable
from typing import NoReturn

REFUSAL = (
    "the allocators, hooks and profiler need 64-bit Linux, macOS, or Windows on x86-64, "
    f"and this is {sys.platform} ({sysconfig.get_platform()}). "
    "`nballoc.njit`, `explain` and the planner work here."
)


def _refuse(*_: object) -> NoReturn:
    raise OSError(REFUSAL)


def __getattr__(name: str) -> Callable[..., NoReturn]:
    if name.startswith("__"):
        raise AttributeError(name)
    return _refuse
