"""An arena's scopes on one thread, which tasks and generators may end in any order.

They all share one stack. Two rules keep one from freeing the arrays of another.

1. A scope releases nothing that an open scope may have taken. If a later one is open, it leaves
   its mark to that one. If an earlier one is paused, and so may have run in between, it leaves
   its bytes to that one.
2. Python puts an array on the stack only if nobody else can release it. See `is_callers_stack`.
"""

import itertools
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

from nballoc._locks import Mutex
from nballoc.allocators.callers import LoopWatch, can_pause, is_coroutine, running_frames
from nballoc.kernels.admin import entries
from nballoc.kernels.arena.bump import POSITION_MASK


class Scope:
    def __init__(self, caller: FrameType, mark: int) -> None:
        self.frame, self.mark = id(caller), mark
        self.can_pause = can_pause(caller)
        self.is_in_coroutine = self.can_pause and is_coroutine(caller)
        self.is_alone = not self.can_pause  # nobody else can have used the stack since `mark`
        self.watch: LoopWatch | None = None  # or nobody has, unless the loop has turned
        self.shares_mark = False  # `Arena.mark` has given the same name since the scope began

    @property
    def was_alone(self) -> bool:
        return self.is_alone or (self.watch is not None and not self.watch.has_turned)

    def began_after(self, mark: int) -> bool:
        if mark == self.mark:
            return not self.shares_mark
        return (self.mark & POSITION_MASK) > (mark & POSITION_MASK)


class _HeldMark(int):
    """The mark of a task or a generator, which may release it for as long as it holds it."""

    let_go: Callable[[], None]

    def __del__(self) -> None:
        if let_go := getattr(self, "let_go", None):
            let_go()

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


class Scopes:
    def __init__(self, address: int, serial: int) -> None:
        self._heap = address, serial
        self._open: list[Scope] = []  # oldest first
        self._ended: list[Scope] = []
        self._mutex = Mutex()  # the collector may end a generator's scope at any point
        self._watch: LoopWatch | None = None
        self.claims: dict[int, set[object]] = {}  # the scopes and marks of frames that can pause

    def begin(self, scope: Scope) -> None:
        if scope.is_in_coroutine and self.claims:
            if self._watch is None or self._watch.has_turned:
                self._watch = LoopWatch()
            scope.watch = self._watch
        if scope.can_pause:
            self._claim(scope.frame, scope)
        self._open.append(scope)

    def end(self, scope: Scope) -> None:
        """It may be called twice, and on another thread, which cannot release anything."""
        self._let_go(scope.frame, scope)
        self._ended.append(scope)
        self._mutex.run_if_free(self._settle)

    def _settle(self) -> None:
        while self._ended:
            scope = self._ended[0]
            if self._open and self._open[-1] is scope:
                if scope.was_alone or not self._has_paused_scope(scope):
                    entries.rewind_stack.call(*self._heap, scope.mark)
                self._open.remove(scope)
            elif scope in self._open:
                later = self._open[self._open.index(scope) + 1]
                later.mark, later.is_alone, later.watch = scope.mark, False, None
                self._open.remove(scope)
            del self._ended[0]

    def _has_paused_scope(self, besides: Scope) -> bool:
        if not self.claims:
            return False
        running = set(running_frames())
        return any(each is not besides and _is_paused(each, running) for each in self._open)

    def note_mark(self, mark: int, caller: FrameType) -> int:
        """Returns the mark to give to the caller."""
        if self.claims:
            for scope in self._open[-1:]:
                scope.shares_mark |= scope.mark == mark
        if not can_pause(caller):
            return mark
        held, token = _HeldMark(mark), object()
        held.let_go = partial(self._let_go, id(caller), token)
        self._claim(id(caller), token)
        return held

    def release(self, mark: int) -> bool:
        """Returns false, with a failure noted, for a bad mark."""
        passed = self._paused_above(mark) if self.claims else ()
        if not entries.rewind_stack.call(*self._heap, mark):
            return False
        for scope in passed:
            scope.mark, scope.shares_mark = mark, False
        return True

    def _paused_above(self, mark: int) -> list[Scope]:
        """The paused scopes above a mark, which must have nothing on the stack."""
        running = set(running_frames())
        passed = [
            each for each in self._open if each.began_after(mark) and _is_paused(each, running)
        ]
        if passed and passed[0].mark != entries.mark_stack.call(*self._heap):
            raise ValueError(
                f"releasing mark {mark} would free the arrays of a task or generator that is "
                "paused inside `arena.scope()`; let it finish, or use a scope here too"
            )
        return passed

    def is_callers_stack(self) -> bool:
        """Whether only the caller's own scopes and marks can release what it allocates now."""
        running = list(running_frames())
        if self._open:
            last = self._open[-1]
            inside = itertools.takewhile(last.frame.__ne__, running)
            if any(frame in self.claims for frame in inside):  # it will outlast that scope
                return False
            if not last.can_pause and last.frame in running:
                return True
        return sum(frame in self.claims for frame in running) == len(self.claims)

    def _claim(self, frame: int, token: object) -> None:
        self.claims.setdefault(frame, set()).add(token)

    def _let_go(self, frame: int, token: object) -> None:
        if (tokens := self.claims.get(frame)) is not None:
            tokens.discard(token)
            if not tokens:
                self.claims.pop(frame, None)


def _is_paused(scope: Scope, running: set[int]) -> bool:
    return scope.can_pause and scope.frame not in running
