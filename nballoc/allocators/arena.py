"""`Arena`: scratch arrays in inner loops."""

import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

from nballoc._interrupts import undoing
from nballoc.allocators.arena_scopes import Scope, Scopes
from nballoc.allocators.arrays import raw_bytes
from nballoc.allocators.base import BaseAllocator
from nballoc.allocators.callers import caller_of
from nballoc.allocators.failures import last_error
from nballoc.allocators.lingering import reap
from nballoc.devices.host import ArenaDevice
from nballoc.kernels.admin import entries, maintenance
from nballoc.system.mapping import HUGE_PAGE
from nballoc.units import INT64_MAX, as_integer


class _Keepalive:
    """Held by the arena and by the arrays that Python made from it."""


class _Counted:
    """Owns a block beside the stacks. The block must go first, while the tables are there."""

    __slots__ = ("block", "keepalive")  # cleared in this order

    def __init__(self, block: Any, keepalive: _Keepalive | None) -> None:
        self.block, self.keepalive = block, keepalive


class _PerThread(threading.local):
    def __init__(self, address: int, serial: int) -> None:
        self.scopes = Scopes(address, serial)


class Arena(BaseAllocator):
    """A bump stack for each thread. An array is valid until an earlier mark is released.

    Args:
        limit: the most that all stacks together may grow to; by default the machine's memory.
        alignment: a power of two, which holds for every absolute address.
        debug: poison released memory. Every call then takes the lock.
        name: shown in messages and reports.
    """

    _how_to_free = "Release an earlier mark"

    def __init__(
        self,
        *,
        limit: int | str | None = None,
        alignment: int | str = 64,
        debug: bool = False,
        name: str | None = None,
    ) -> None:
        settings = {"is_arena": 1, "debug": bool(debug)}
        super().__init__(ArenaDevice(), limit, alignment, HUGE_PAGE, name, settings)
        self._thread = _PerThread(self._address, self._serial)
        self._scopes: set[Scope] = set()  # open on any thread
        self._keepalive: _Keepalive | None = _Keepalive()
        self._storage.has_arrays = weakref.ref(self._keepalive)
        weakref.finalize(self._keepalive, reap).atexit = False

    def mark(self) -> int:
        """Remember the top of this thread's stack."""
        return self._thread.scopes.note_mark(self._mark(), caller_of(sys._getframe()))

    def _mark(self) -> int:
        mark: int = entries.mark_stack.call(self._address, self._serial)
        if not mark:
            raise last_error()
        return mark

    def release(self, mark: int) -> None:
        """Free all that this thread took since `mark`, which stays valid.

        A mark that is not on this thread's stack is a `ValueError`. So is one that lies beneath
        the arrays of a task or generator that is paused inside a scope.
        """
        mark = min(max(as_integer(mark, "a mark"), -1), INT64_MAX)
        if not self._thread.scopes.release(mark):
            raise last_error()

    @contextmanager
    def scope(self) -> Iterator[Self]:
        """Release on exit what the block took, also after an exception.

        Tasks and generators may pause inside the block. Where their scopes overlap, the memory
        is released with the last of them.

        When the last open scope ends, the stacks of `prange` workers and of threads that have
        ended are emptied too.
        """
        scopes, scope = self._thread.scopes, Scope(caller_of(sys._getframe()), self._mark())
        with self._raising_lost_errors(), undoing(partial(self._end_scope, scopes, scope)):
            self._scopes.add(scope)
            scopes.begin(scope)
            yield self

    def _end_scope(self, scopes: Scopes, scope: Scope) -> None:
        scopes.end(scope)
        self._scopes.discard(scope)
        if not self._scopes:
            maintenance.reset_workers(self._address, self._serial)

    def close(self) -> None:
        """Free the memory. Arrays from compiled code go stale; those from Python stay valid."""
        super().close()
        self._keepalive = None

    def _memory(self, nbytes: int, flags: int) -> Any:
        keepalive, scopes = self._keepalive, self._thread.scopes
        if scopes.claims and not scopes.is_callers_stack():
            return self._counted_memory(nbytes, flags, keepalive)
        address = entries.bump_stack.call(self._address, self._serial, nbytes, flags)
        return raw_bytes(address, nbytes, keepalive, readonly=False) if address else None

    def _counted_memory(self, nbytes: int, flags: int, keepalive: _Keepalive | None) -> Any:
        """A block that no release frees. It goes with its last array, as a pool's does."""
        owner = _Counted(
            entries.allocate_array.call(self._address, self._serial, nbytes, flags), keepalive
        )
        if owner.block is None:
            return None
        return raw_bytes(owner.block.data, nbytes, owner, readonly=False)
