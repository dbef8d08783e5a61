import gc
import inspect
from contextlib import contextmanager
from types import SimpleNamespace

import numba
import numpy as np
from numba.core.runtime import _nrt_python, rtsys

import nballoc


@contextmanager
def counting():
    """Numba's own counts of the allocations and frees in a block.

    Compiling leaves its arguments in garbage cycles, so the collector must not run by itself there.
    """
    numba.core.registry.cpu_target.target_context.refresh()
    was_on, counts = _nrt_python.memsys_stats_enabled(), SimpleNamespace()
    gc.collect(0)
    gc.disable()
    _nrt_python.memsys_enable_stats()
    before = rtsys.get_allocation_stats()
    try:
        yield counts
    finally:
        after = rtsys.get_allocation_stats()
        counts.made, counts.freed = after.alloc - before.alloc, after.free - before.free
        gc.enable()
        if not was_on:
            _nrt_python.memsys_disable_stats()


def allocations(function, *arguments, **options):
    """How many blocks an optimized call takes, besides Numba's one for each array argument.

    Its result must be Numba's, and it must free all that it does not return.
    """
    optimized = function if hasattr(function, "py_func") else nballoc.njit(**options)(function)
    plain = numba.njit(**options)(optimized.py_func)

    def copies():
        return [each.copy() if isinstance(each, np.ndarray) else each for each in arguments]

    ours, theirs = copies(), copies()
    np.testing.assert_equal(optimized(*ours), plain(*theirs))
    np.testing.assert_equal(ours, theirs)
    ours = copies()
    with counting() as counts:
        optimized(*ours)
    assert counts.made == counts.freed
    return counts.made - sum(isinstance(each, np.ndarray) for each in arguments)


def fates(function, *arguments):
    """The kinds of the sites, by the source of their lines."""
    found = {}
    for site in nballoc.explain(function, *arguments).sites:
        lines, first = inspect.getsourcelines(inspect.getmodule(function))
        found.setdefault(lines[site.line - max(first, 1)].strip(), []).append(site.kind.name)
    return found
