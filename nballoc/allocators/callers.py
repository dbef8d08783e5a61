"""Who is calling: tasks and generators share a thread, and are told apart by their frames.

A frame is known by its `id`, because a reference would keep its variables alive.
"""

import inspect
import sys
from collections.abc import Iterator
from types import FrameType

_PAUSES = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_ENTERING = frozenset({"__enter__", "__aenter__", "enter_context", "enter_async_context"})


def caller_of(frame: FrameType) -> FrameType:
    """The function that called `frame`. A context manager acts for the one that entered it."""
    frame = frame.f_back or frame
    while (outer := frame.f_back) and (
        frame.f_code.co_name in _ENTERING or outer.f_code.co_name in _ENTERING
    ):
        frame = outer
    return frame


def can_pause(frame: FrameType) -> bool:
    """Whether other code on this thread can run before the function has returned."""
    return (frame.f_code.co_flags & _PAUSES) != 0


def is_coroutine(frame: FrameType) -> bool:
    return (frame.f_code.co_flags & inspect.CO_COROUTINE) != 0


def running_frames() -> Iterator[int]:
    """The frames of this thread that are not paused, the innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield id(frame)
        frame = frame.f_back


class LoopWatch:
    """Tells whether the running asyncio loop has had a turn, as it has after any `await`."""

    def __init__(self) -> None:
        self.has_turned = True
        if asyncio := sys.modules.get("asyncio"):
            try:
                asyncio.get_running_loop().call_soon(setattr, self, "has_turned", True)
            except RuntimeError:  # there is no loop to watch, so assume the worst
                return
            self.has_turned = False
