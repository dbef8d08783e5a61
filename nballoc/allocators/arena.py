"""`Arena`: scratch arrays in inner loops."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

from nballoc._interrupts import undoing
from nballoc._units import INT64_MAX, as_integer
from nballoc.allocators.arrays import raw_bytes
from nballoc.allocators.base import BaseAllocator
from nballoc.allocators.failures import last_error
from nballoc.allocators.storage import reap
from nballoc.devices.host import ArenaDevice
from nballoc.devices.mapping import HUGE_PAGE
from nballoc.kernels import bumps, entries, system, upkeep


class _Lease:
    """Held by the arena and by the arrays that Python made from it."""


class Arena(BaseAllocator):
    """A bump stack for each thread. An array is valid until an earlier mark is released.

    Args:
        limit: the most that all stacks together may grow to; by default the machine's memory.
        alignment: a power of two, which holds for every absolute address.
        name: shown in messages and reports.
    """

    _compiled_calls = (bumps.bump, bumps.mark, bumps.rewind, system.discard)

    def __init__(
        self, *, limit: int | str | None = None, alignment: int | str = 64, name: str | None = None
    ) -> None:
        super().__init__(ArenaDevice(), limit, alignment, HUGE_PAGE, name, is_arena=1)
        self._scopes: set[object] = set()  # open on any thread
        self._lease: _Lease | None = _Lease()
        self._storage.lease = weakref.ref(self._lease)
        weakref.finalize(self._lease, reap).atexit = False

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
            upkeep.reset_workers(self._address, self._serial)

    def close(self) -> None:
        """Release the memory. Arrays from compiled code go stale; those from Python stay valid."""
        super().close()
        self._lease = None

    def _memory(self, nbytes: int, flags: int) -> Any:
        lease = self._lease
        address = entries.bump_stack.call(self._address, self._serial, nbytes, flags)
        return raw_bytes(address, nbytes, lease, readonly=False) if address else None
