"""`use`, `install` and `uninstall`: which allocator serves whom, and for how long."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from nballoc._interrupts import undoing
from nballoc.allocators.callers import LoopWatch
from nballoc.allocators.pool import Pool
from nballoc.allocators.registry import get_allocator
from nballoc.compiler.assumptions import Assumption, require
from nballoc.compiler.building.linking import link
from nballoc.hooks import blocks, notes, numba_hook, numpy_hook
from nballoc.hooks.blocks import Block
from nballoc.hooks.targets import refuse_unfit
from nballoc.kernels.admin import maintenance
from nballoc.system.mapping import let_malloc_keep_pages

_NUMPY_ALIGNMENT, _DEFAULT_ALIGNMENT = 16, 64
_UNSURE_OF_TASK = (
    "this `use` block stayed open across an `await`, and has served compiled code that ran "
    "without the GIL. That may have been another task's, which then ran under this block's cap. "
    "End the block before the `await`, or pass numba=False."
)


class Installation(NamedTuple):
    allocator: Any
    numpy: bool
    numba: bool
    optimize: bool


installation: Installation | None = None


@blocks.preparing
def _prepare_hooks(numpy: bool, numba: bool) -> None:
    let_malloc_keep_pages()
    notes.prepare()
    if numba:
        numba_hook.prepare()
    if numpy:
        numpy_hook.prepare()


def _prepare(allocator: Any, limit: int | str | None, numpy: bool, numba: bool) -> Any:
    """Do all that can fail, before anything is switched. Returns the allocator."""
    if allocator is not None and limit is not None:
        raise ValueError("`limit` makes a new Pool, so give either an allocator or a limit")
    is_chosen = allocator is not None
    if not is_chosen:
        allocator = get_allocator() if limit is None else Pool(limit=limit)
    refuse_unfit(allocator)
    if not is_chosen and allocator.alignment == _DEFAULT_ALIGNMENT:  # nobody has asked for it
        allocator._heap["slabs.least_alignment"] = _NUMPY_ALIGNMENT
    _prepare_hooks(numpy, numba)
    return allocator


def _end(block: Block, own_pool: Any) -> None:
    blocks.end(block)
    notes.forget_refusal()
    if own_pool is not None:  # it has served its purpose, even if the program keeps it
        maintenance.trim(own_pool._address, own_pool._serial)


@contextmanager
def use(
    allocator: Any = None, *, limit: int | str | None = None, numpy: bool = True, numba: bool = True
) -> Iterator[Any]:
    """Serve the arrays that NumPy and compiled functions create inside this block.

    It gives the allocator: by default `get_allocator()`, or with `limit` a new `Pool` with
    that cap. The arrays may outlive the block.

    NumPy is served in this thread or task. Numba is served on every thread, `prange` workers
    included: each from its own innermost block if it has one, and else from the newest open block.
    """
    allocator = _prepare(allocator, limit, numpy, numba)
    block = Block(allocator, bool(numpy), bool(numba))
    if limit is not None:
        link(maintenance.trim)  # the collector may end the block, and must never compile
    watch = LoopWatch() if allocator._is_capped and numba else None
    if watch and watch.has_turned:  # no loop is running
        watch = None
    end = partial(_end, block, None if limit is None else allocator)
    with allocator._raising_lost_errors(), undoing(end):
        blocks.begin(block, is_of_task=watch is not None)
        try:
            yield allocator
        except MemoryError as error:
            notes.explain(error)
            raise
    if watch and watch.has_turned and block.target.record.has_guessed:
        warnings.warn(_UNSURE_OF_TASK, RuntimeWarning, stacklevel=3)


def replace_installation(new: Installation | None) -> None:
    """Raises an error that was lost on a `prange` worker under the earlier one."""
    global installation
    earlier, installation = installation, new
    if any(each and each.optimize for each in (new, earlier)):
        from nballoc.optimizer.pipeline import optimize_everything

        optimize_everything(bool(new and new.optimize))
    blocks.swap_installed(Block(new.allocator, new.numpy, new.numba) if new else None)
    if earlier:
        notes.forget_refusal()
        earlier.allocator.raise_if_failed()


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
    allocator = _prepare(allocator, limit, numpy, numba)
    replace_installation(Installation(allocator, bool(numpy), bool(numba), bool(optimize)))
    return allocator


def uninstall() -> None:
    """Undo `install`, if there was one. Raises an error that was lost on a `prange` worker."""
    replace_installation(None)
