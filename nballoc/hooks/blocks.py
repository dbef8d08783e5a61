"""The open `use` blocks and the installed allocator, and how the hooks are switched to them.

A block can end anywhere: out of order in a generator, in another task or thread, or inside any
allocation of Python's when the collector finds it. Its target then ends at once, which is all that
matters. The rest is tidying, and waits for a moment at which it is safe.
"""

import gc
import threading
from contextlib import suppress
from contextvars import Token
from typing import Any, Self

from nballoc._locks import Mutex
from nballoc.compiler import patches
from nballoc.compiler.runtime.numpy_handler import variable_and_default
from nballoc.compiler.runtime.trampoline import INSTALLED, SWITCH
from nballoc.hooks import numba_hook, numpy_hook
from nballoc.hooks.numba_targets import BY_TASK, BY_THREAD, nesting
from nballoc.hooks.targets import NUMBA, NUMPY, Target
from nballoc.system import forks

_IS_OPEN = 4  # so that a block which serves neither library is still open


class Block(int):
    """As a number it is the address of its target, for compiled code to find in a context."""

    allocator: Any  # None once it has ended
    target: Target
    thread: int
    tokens: list[Token[Any]]  # to restore the context with

    def __new__(cls, allocator: Any, numpy: bool, numba: bool) -> Self:
        target = Target(allocator, _IS_OPEN | (NUMPY * numpy) | (NUMBA * numba))
        block = super().__new__(cls, target.address)
        block.allocator, block.target, block.thread = allocator, target, threading.get_ident()
        block.tokens = []
        return block

    def serves(self, library: int = _IS_OPEN) -> bool:
        return bool(self.target.record.serves & library)


switching = Mutex()  # guards every change to the hooks
preparing = Mutex()  # guards the slow work before the first change
_installed: Block | None = None
_serving_numba: dict[Block, None] = {}  # open on any thread, oldest first
_by_thread: dict[int, dict[Block, None]] = {}  # the same
_of_tasks: set[Block] = set()
_changes: list[Block] = []  # begun or ended, and not yet entered above
_is_switching = False
_chosen = threading.local()  # keeps alive the target in the thread's own record
_collecting_thread: list[int | None] = []


def _note_collection(phase: str, _: object) -> None:
    _collecting_thread[0] = threading.get_ident() if phase == "start" else None


def begin(block: Block, is_of_task: bool) -> None:
    if not _collecting_thread:
        _collecting_thread.append(None)
        gc.callbacks.append(_note_collection)
    _restore_context()
    if outer := nesting.get():
        block.target.nest_in(outer.target)
    if is_of_task:
        _of_tasks.add(block)
    block.tokens.extend(map(nesting.set, [block]))  # Ctrl-C cannot split one call
    if block.serves(NUMPY):
        variable, _ = variable_and_default()
        block.tokens.extend(map(variable.set, [numpy_hook.capsule_for(block.target)]))
    if block.serves(NUMBA):
        _switch_numba(block)


def end(block: Block) -> None:
    """It copes with a block that has only partly begun, or has already ended."""
    block.target.end()
    block.allocator = None
    _of_tasks.discard(block)
    _switch_numba(block)
    # The collector can run inside `ContextVar.set`, and a second call from there crashes Python.
    if threading.get_ident() not in _collecting_thread:
        _restore_context()


def _restore_context() -> None:
    """Undo the innermost blocks of this context that have ended."""
    with suppress(ValueError):  # this context is a copy
        while (block := nesting.get()) and not block.serves() and block.tokens:
            for token in reversed(block.tokens):
                with suppress(RuntimeError):  # Ctrl-C came after this one
                    token.var.reset(token)
            block.tokens.clear()


@switching
def _switch_numba(*changed: Block) -> None:
    """A block that the collector ends meanwhile is left to the call that was interrupted."""
    global _is_switching
    _changes.extend(changed)
    if _is_switching:
        return
    try:
        _is_switching = True
        while True:
            while _changes:
                _enter(_changes[0])
                del _changes[0]
            _aim_numba()
            if not _changes:
                break
    finally:
        _is_switching = False


def _enter(block: Block) -> None:
    own = _by_thread.setdefault(block.thread, {})
    if block.serves(NUMBA):
        _serving_numba[block] = own[block] = None
    else:
        _serving_numba.pop(block, None)
        own.pop(block, None)
    if not own:
        del _by_thread[block.thread]


def _aim_numba() -> None:
    installed = _installed if _installed and _installed.serves(NUMBA) else 0
    _chosen.block = next(reversed(_by_thread.get(threading.get_ident(), {})), 0)
    numba_hook.switch_to(
        everyone=next(reversed(_serving_numba), installed),
        this_thread=_chosen.block,
        contested=(BY_THREAD * (len(_by_thread) > 1)) | (BY_TASK * bool(_of_tasks)),
    )


@switching
def swap_installed(block: Block | None) -> None:
    global _installed
    earlier, _installed = _installed, block
    if earlier or block:
        _, handler = variable_and_default()
        if block and block.serves(NUMPY):
            handler = numpy_hook.capsule_for(block.target)
        SWITCH[INSTALLED] = block or 0
        patches.set_default_handler(handler)
        _switch_numba()
    if earlier:
        earlier.target.end()


def allocator_in_use() -> Any:
    """That of the innermost open block, or else the installed one, or else None."""
    block = nesting.get()
    while block and not block.serves():
        block = block.tokens[0].old_value if block.tokens else 0
        block = block if isinstance(block, Block) else 0
    block = block or _installed
    return block.allocator if block else None


@forks.in_child
def _end_other_threads_blocks() -> None:
    """They will never end by themselves."""
    global _is_switching
    _is_switching = False
    for block in list(_serving_numba):
        if block.thread != threading.get_ident():
            end(block)
