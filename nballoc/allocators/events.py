"""Deliver the events that a heap has queued."""

import collections
import threading

import numpy as np

from nballoc import system
from nballoc._locks import Mutex
from nballoc.activity import bus
from nballoc.activity.records import AllocatorActivity
from nballoc.compiler.runtime.numpy_handler import unhooked
from nballoc.kernels.events import EVENTS
from nballoc.kernels.tables import FLAT_HEAP, QUEUE_LENGTH, QUEUE_OFFSET, view

_collected: collections.deque[AllocatorActivity] = collections.deque()
_thread = threading.local()


class EventQueue:
    """The reading end. The heap only adds to `queued` and `overflow`, and this to `delivered`."""

    def __init__(self, address: int, name: str) -> None:
        self._name = name
        self._heap = view(address, FLAT_HEAP)[0]
        self._slots = view(address + QUEUE_OFFSET, np.dtype(np.int64), 2 * QUEUE_LENGTH)
        self._reported = [0] * len(EVENTS)
        self._mutex = Mutex()

    def collect(self) -> None:
        """Runs no listener and waits for no lock, so a finalizer may call it."""
        if self._heap["events.queued"] != self._heap["events.delivered"]:
            self._mutex.run_if_free(self._move_events)

    @unhooked
    def _move_events(self) -> None:
        first, end = int(self._heap["events.delivered"]), int(self._heap["events.queued"])
        system.order_accesses.call()
        for number in range(first, end):
            event, nbytes = self._slots[2 * (number % QUEUE_LENGTH) :][:2].tolist()
            self.add(EVENTS[event], nbytes)
        system.order_accesses.call()
        self._heap["events.delivered"] = end
        for event, total in enumerate(self._heap["events.overflow"].tolist()):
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
