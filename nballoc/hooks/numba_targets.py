"""Which target serves a compiled function. Its threads, unlike NumPy's, may have no context."""

import contextvars
from typing import Any

from numba import types

from nballoc import system
from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.language.addresses import scratch, words_at
from nballoc.compiler.language.atomics import atomic_load
from nballoc.compiler.language.intrinsics import likely
from nballoc.compiler.language.llvm import c_function, immortal
from nballoc.compiler.runtime.objects import drop_reference
from nballoc.compiler.runtime.trampoline import NESTING, SWITCH, switch
from nballoc.hooks.targets import NUMBA, in_effect, innermost, target_at
from nballoc.kernels.tables import failure_at
from nballoc.system import holds_gil

# The bits of the switch's `contested`: open blocks belong to several threads, or one to a task.
BY_THREAD, BY_TASK = 1, 2

# The innermost block of this context, as an int that is the address of its target.
nesting: contextvars.ContextVar[Any] = immortal(contextvars.ContextVar("nballoc", default=0))
SWITCH[NESTING] = id(nesting)

_WORD = types.int64
_get_variable = c_function("PyContextVar_Get", types.int32, _WORD, _WORD, _WORD)
_as_address = c_function("PyLong_AsVoidPtr", _WORD, _WORD)


@kernel
def _target_of_context() -> int:
    found = scratch()
    if _get_variable(switch().nesting, 0, found) != 0:
        return 0
    address = _as_address(words_at(found, 1)[0])
    drop_reference(words_at(found, 1)[0])
    return innermost(address, NUMBA)


@routine
def _choose(newest: int) -> int:
    """The block of this task, or else of this thread, or else the newest."""
    own = failure_at(system.thread_record()).target
    follows_tasks = (switch().contested & BY_TASK) != 0
    if follows_tasks and holds_gil():
        address = _target_of_context()
        if address != 0 or own != 0:  # this thread's other blocks are other tasks'
            return in_effect(address, NUMBA)
    address = innermost(own, NUMBA) or in_effect(newest, NUMBA)
    if follows_tasks and address != 0 and not target_at(address).has_guessed:
        target_at(address).has_guessed = 1
    return address


@kernel
def numba_target() -> int:
    """The address of the target that serves compiled code on this thread, or 0."""
    address = atomic_load(switch(), "target")
    if likely(
        switch().contested == 0 and (address == 0 or (target_at(address).serves & NUMBA) != 0)
    ):
        return address
    return _choose(address)
