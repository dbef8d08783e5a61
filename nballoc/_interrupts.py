"""Work that Ctrl-C cannot cut short.

Python raises `KeyboardInterrupt` as a function starts, after a call, and at the end of a loop's
body. So a `finally` block can be left halfway, and the result of a call can be lost. But
assignments with no call between them happen all or not at all, together with a call into C that
follows them.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import starmap
from types import FrameType
from typing import Any


def call_into(results: list[Any], function: Callable[..., Any], *arguments: object) -> None:
    """Call a C function and append its result, which no interrupt can come between."""
    results.extend(starmap(function, [arguments]))


@contextmanager
def undoing(undo: Callable[[], object]) -> Iterator[None]:
    """Call `undo` on the way out, and again if that was interrupted.

    So it must cope with work that is only partly done, or already partly undone.
    """
    try:
        yield
    finally:
        try:
            undo()
        except KeyboardInterrupt:
            undo()
            raise


@contextmanager
def deferring_ctrl_c() -> Iterator[None]:
    """Hold a Ctrl-C back until the block ends. A second one gets through at once."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[FrameType | None] = []

    def hold(number: int, frame: FrameType | None) -> None:
        held.append(frame)
        if len(held) > 1:
            handler(number, frame)

    with undoing(lambda: signal.signal(signal.SIGINT, handler)):
        signal.signal(signal.SIGINT, hold)
        yield
    if len(held) == 1:
        handler(signal.SIGINT, held[0])
