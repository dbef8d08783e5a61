"""The lock of compiled code. It is not reentrant, and a record of zeros is a free one."""

from typing import Annotated, Any

import numpy as np

from nballoc import system
from nballoc.compiler.decorators import kernel
from nballoc.compiler.language.atomics import atomic_load, atomic_store, compare_and_swap
from nballoc.system import thread_identity

LOCK = np.dtype([("holder", np.int64)], align=True)  # a thread's identity, or 0
Lock = Annotated[Any, LOCK]


@kernel
def acquire(lock: Lock) -> None:
    attempt = 0
    while atomic_load(lock, "holder") or not compare_and_swap(lock, "holder", 0, thread_identity()):
        attempt += 1
        system.pause(attempt)


@kernel
def release(lock: Lock) -> None:
    atomic_store(lock, "holder", 0)


@kernel
def is_mine(lock: Lock) -> bool:
    return atomic_load(lock, "holder") == thread_identity()
