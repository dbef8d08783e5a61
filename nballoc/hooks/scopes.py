"""`use`, `install` and `uninstall`: which allocator serves whom, and for how long."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, Token
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from nballoc._interrupts import undoing
from nballoc._locks import Mutex
from nballoc.allocators.pool import Pool
from nballoc.allocators.registry import get_allocator
from nballoc.compiler.assumptions import Assumption, require
from nballoc.compiler.numpy_handler import replace_default, variable_and_default
from nballoc.hooks import numba_hook, numpy_hook
from nballoc.hooks.targets import Hook, hook_for
from nballoc.system.mapping import let_malloc_keep_pages


@dataclass(eq=False)
class _Scope:
    hook: Hook
    capsule: Any  # None leaves NumPy alone
    serves_numba: bool
    thread: int = field(default_factory=threading.get_ident)
    is_open: bool = True
    optimizes: bool = False
    tokens: list[Token[Any]] = field(default_factory=list)  # at most one, to restore NumPy with


switching = Mutex()  # guards every change to the hooks
_blocks: list[_Scope] = []  # open on any thread, oldest first
_installed: _Scope | None = None
_nesting: ContextVar[tuple[_Scope, ...]] = ContextVar("nballoc.nesting", default=())


def _prepare(allocator: Any, limit: int | str | None, numpy: bool, numba: bool) -> _Scope:
    """Do all that can fail, before anything is switched."""
    if allocator is not None and limit is not None:
        raise ValueError("`limit` makes a new Pool, so give either an allocator or a limit")
    if allocator is None:
        allocator = get_allocator() if limit is None else Pool(limit=limit)
    hook = hook_for(allocator)
    let_malloc_keep_pages()
    if numba:
        switching.run(numba_hook.prepare)
    if numpy:
        numpy_hook.prepare()
    return _Scope(hook, switching.run(numpy_hook.capsule_for, hook) if numpy else None, bool(numba))


def _switch_numba() -> None:
    blocks = [scope for scope in _blocks if scope.serves_numba]
    own = [scope for scope in blocks if scope.thread == threading.get_ident()]
    installed = [_installed] if _installed and _installed.serves_numba else []
    newest = installed + blocks
    numba_hook.switch_to(
        everyone=newest[-1].hook.address if newest else 0,
        this_thread=own[-1].hook.address if own else 0,
        contested=len({scope.thread for scope in blocks}) > 1,
    )


@switching
def _begin(scope: _Scope) -> None:
    _blocks.append(scope)
    _switch_numba()
    if scope.capsule is not None:
        variable, _ = variable_and_default()
        _nesting.set((*_nesting.get(), scope))
        scope.tokens.extend(map(variable.set, [scope.capsule]))  # Ctrl-C cannot split one call


def _restore_numpy() -> None:
    """Undo the innermost blocks that have ended. Generators may end them out of order."""
    nesting = _nesting.get()
    while nesting and not nesting[-1].is_open:
        for token in nesting[-1].tokens:
            with suppress(ValueError, RuntimeError):  # already done, or this context is a copy
                token.var.reset(token)
        nesting = nesting[:-1]
    _nesting.set(nesting)


@switching
def _end(scope: _Scope) -> None:
    scope.is_open = False
    _restore_numpy()
    _blocks[:] = [each for each in _blocks if each.is_open]
    _switch_numba()


@contextmanager
def use(
    allocator: Any = None, *, limit: int | str | None = None, numpy: bool = True, numba: bool = True
) -> Iterator[Any]:
    """Serve the arrays that NumPy and compiled functions create inside this block.

    It gives the allocator: by default `get_allocator()`, or with `limit` a new `Pool` with
    that cap. The arrays may outlive the block.

    NumPy is served on this thread. Numba is served on every thread, `prange` workers included:
    each from its own innermost block if it has one, and else from the newest open block.
    """
    scope = _prepare(allocator, limit, numpy, numba)
    with scope.hook.allocator._raising_lost_errors(), undoing(partial(_end, scope)):
        _begin(scope)
        yield scope.hook.allocator


@switching
def _swap_installed(scope: _Scope | None) -> _Scope | None:
    global _installed
    earlier, _installed = _installed, scope
    if earlier or scope:
        variable, default = variable_and_default()
        replace_default(variable, scope.capsule if scope and scope.capsule else default)
        _switch_numba()
    return earlier


def _replace_installed(scope: _Scope | None) -> None:
    if any(each and each.optimizes for each in (scope, _installed)):
        from nballoc.optimizer.pipeline import optimize_everything

        optimize_everything(bool(scope and scope.optimizes))
    if earlier := _swap_installed(scope):
        earlier.hook.allocator.raise_if_failed()


def install(
    allocator: Any = None,
    *,
    limit: int | str | None = None,
    numpy: bool = True,
    numba: bool = True,
    optimize: bool = False,
) -> Any:
    """Like `use`, but for every thread, present and future, until `uninstall`.

    Returns the allocator. It replaces an earlier `install`; an open `use` block comes first.
    With `optimize`, every function that Numba compiles meanwhile is compiled as by `nballoc.njit`.
    """
    require(Assumption.CONTEXT_DEFAULT, advice="Put the code in `with nballoc.use():` instead.")
    scope = _prepare(allocator, limit, numpy, numba)
    scope.optimizes = bool(optimize)
    _replace_installed(scope)
    return scope.hook.allocator


def uninstall() -> None:
    """Undo `install`, if there was one. Raises an error that was lost on a `prange` worker."""
    _replace_installed(None)


def _after_fork_in_child() -> None:
    if _blocks:
        _blocks[:] = [scope for scope in _blocks if scope.thread == threading.get_ident()]
        _switch_numba()


os.register_at_fork(after_in_child=_after_fork_in_child)
