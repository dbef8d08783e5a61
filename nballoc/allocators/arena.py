"""`Arena`: scratch arrays in inner loops."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar, Self

from nballoc._interrupts import undoing
from nballoc.allocators.arrays import raw_bytes
from nballoc.allocators.base import BaseAllocator
from nballoc.allocators.failures import last_error
from nballoc.allocators.lingering import reap
from nballoc.devices.host import ArenaDevice
from nballoc.kernels.admin import entries, maintenance
from nballoc.system.mapping import HUGE_PAGE
from nballoc.units import INT64_MAX, as_integer


class _Keepalive:
    """Held by the arena and by the arrays that Python made from it."""


class Arena(BaseAllocator):
    """A bump stack for each thread. An array is valid until an earlier mark is released.

    Args:
        limit: the most that all stacks together may grow to; by default the machine's memory.
        alignment: a power of two, which holds for every absolute address.
        name: shown in messages and reports.
    """

    _overloads: ClassVar[list[Any]] = []
    _how_to_free = "Release an earlier mark"

    def __init__(
        self, *, limit: int | str | None = None, alignment: int | str = 64, name: str | None = None
    ) -> None:
        super().__init__(ArenaDevice(), limit, alignment, HUGE_PAGE, name, is_arena=1)
        self._scopes: set[object] = set()  # open on any thread
        self._keepalive: _Keepalive | None = _Keepalive()
        self._storage.has_arrays = weakref.ref(self._keepalive)
        weakref.finalize(self._keepalive, reap).atexit = False

    def mark(self) -> int:
        """Remember the top of this thread's stack."""
        mark: int = entries.mark_stack.call(self._address, self._serial)
        if not mark:
            raise last_error()
        return mark

    def release(self, mark: int) -> None:
        """Free all that this thread took since `mark`, which stays valid.

        A mark that is not on this thread's stack is a `ValueError`.
        """
        mark = min(max(as_integer(mark, "a mark"), -1), INT64_MAX)
        if not entries.rewind_stack.call(self._address, self._serial, mark):
            raise last_error()

    @contextmanager
    def scope(self) -> Iterator[Self]:
        """Release on exit what the block took, also after an exception.

        When the last open scope ends, the stacks of `prange` workers and of threads that have
        ended are emptied too.
        """
        scope = object()
        with self._raising_lost_errors(), undoing(partial(self._end_scope, scope, self.mark())):
            self._scopes.add(scope)
            yield self

    def _end_scope(self, scope: object, mark: int) -> None:
        entries.rewind_stack.call(self._address, self._serial, mark)
        self._scopes.discard(scope)
        if not self._scopes:
            maintenance.reset_workers(self._address, self._serial)

    def close(self) -> None:
        """Free the memory. Arrays from compiled code go stale; those from Python stay valid."""
        super().close()
        self._keepalive = None

    def _memory(self, nbytes: int, flags: int) -> Any:
        keepalive = self._keepalive
        address = entries.bump_stack.call(self._address, self._serial, nbytes, flags)
        return raw_bytes(address, nbytes, keepalive, readonly=False) if address else None
