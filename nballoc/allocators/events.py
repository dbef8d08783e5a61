"""Deliver the events that a heap has queued."""

import collections
import threading

import numpy as np

from nballoc import system
from nballoc._locks import Turn
from nballoc.activity import bus
from nballoc.activity.records import AllocatorActivity
from nballoc.compiler.runtime.numpy_handler import unhooked
from nballoc.kernels.events import EVENTS
from nballoc.kernels.tables import HEAP, QUEUE_LENGTH, QUEUE_OFFSET, view

_collected: collections.deque[AllocatorActivity] = collections.deque()
_thread = threading.local()


class EventQueue:
    """The reading end. The heap only adds to `queued` and `overflow`, and this to `delivered`."""

    def __init__(self, address: int, name: str) -> None:
        self._name = name
        self._heap = view(address, HEAP)[0]
        self._slots = view(address + QUEUE_OFFSET, np.dtype(np.int64), 2 * QUEUE_LENGTH)
        self._reported = [0] * len(EVENTS)
        self._turn = Turn()

    def collect(self) -> None:
        """Runs no listener and waits for no lock, so a finalizer may call it."""
        if self._heap["queued"] != self._heap["delivered"]:
            self._turn.run_unless_taken(self._move_events)

    @unhooked
    def _move_events(self) -> None:
        first, end = int(self._heap["delivered"]), int(self._heap["queued"])
        system.order_accesses.call()
        for number in range(first, end):
            event, nbytes = self._slots[2 * (number % QUEUE_LENGTH) :][:2].tolist()
            self.add(EVENTS[event], nbytes)
        system.order_accesses.call()
        self._heap["delivered"] = end
        for event, total in enumerate(self._heap["overflow"].tolist()):
            if total != self._reported[event]:
                self.add(EVENTS[event], (total - self._reported[event]) % 2**64)
                self._reported[event] = total

    def add(self, event: str, nbytes: int) -> None:
        if bus.LISTENERS:
            _collected.append(AllocatorActivity(self._name, event, nbytes))


def deliver() -> None:
    """What a listener causes waits for the next call, so that it cannot feed on itself."""
    if not _collected or getattr(_thread, "is_delivering", False):
        return
    try:
        _thread.is_delivering = True
        for _ in range(len(_collected)):
            try:
                activity = _collected.popleft()
            except IndexError:  # another thread is delivering too
                return
            bus.announce(activity)
    finally:
        _thread.is_delivering = False
