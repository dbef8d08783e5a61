"""Turn what an allocator does into lifetimes."""

import collections
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from nballoc._interrupts import undoing
from nballoc._locks import Mutex
from nballoc.allocators.base import BaseAllocator
from nballoc.allocators.registry import get_allocator
from nballoc.compiler.numpy_handler import unhooked
from nballoc.kernels.admin import maintenance
from nballoc.kernels.recording import DEPTH_BITS, ENTRY
from nballoc.kernels.tables import view
from nballoc.planning.arrays import Ints
from nballoc.planning.lifetimes import Lifetimes
from nballoc.units import require_type

_NO_ENTRIES = np.empty(0, ENTRY)
_mutex = Mutex()
_running: set["Recording"] = set()  # those of one allocator share its entries


class Recording:
    """What `record` gives."""

    def __init__(self, allocator: BaseAllocator) -> None:
        self._allocator: BaseAllocator | None = allocator
        self._is_arena = bool(allocator._heap["is_arena"])
        self._start: int | None = None  # among the entries, while this recording runs
        self._entries = _NO_ENTRIES
        self._is_whole = True
        self._lifetimes: Lifetimes | None = None

    @property
    @unhooked
    @_mutex
    def lifetimes(self) -> Lifetimes:
        """One row for each allocation so far, with its requested size. Time counts events.

        A block that is still live ends with the recording. One from before the recording has a
        row, which starts at 0, only if it was freed meanwhile.
        """
        self._copy_entries()
        if not self._is_whole:
            raise MemoryError(
                "the recording ran out of memory, so it is not complete; record a shorter stretch"
            )
        if self._lifetimes is None:
            times = self._entries["time"]
            order = np.argsort(times, kind="stable")[np.count_nonzero(times == 0) :]
            pair_up = _unwind_stacks if self._is_arena else _match_rows
            self._lifetimes = pair_up(*(self._entries[n][order] for n in ("key", "nbytes")))
        return self._lifetimes

    @_mutex
    def _begin(self, allocator: BaseAllocator) -> None:
        _running.add(self)
        if not allocator._heap["recording"]:
            allocator._storage.start_recording()
        self._start = maintenance.cut_recording(allocator._address)

    def _copy_entries(self) -> None:
        if self._allocator is not None and self._start is not None:
            heap, end = self._allocator._heap, maintenance.cut_recording(self._allocator._address)
            self._lifetimes, self._is_whole = None, False
            if heap["recording_limit"]:
                count = (end - self._start) // ENTRY.itemsize
                self._entries = view(int(heap["recording"]) + self._start, ENTRY, count).copy()
                self._is_whole = True

    @unhooked
    @_mutex
    def _end(self, allocator: BaseAllocator) -> None:
        with suppress(MemoryError):  # `lifetimes` reports it
            self._copy_entries()
        self._allocator = None
        _running.discard(self)
        if not any(each._allocator is allocator for each in _running.copy()):
            allocator._storage.stop_recording()

    def __repr__(self) -> str:
        return f"<Recording, {'ended' if self._allocator is None else 'running'}>"


def _match_rows(rows: Ints, nbytes: Ints) -> Lifetimes:
    """The entries of one row take turns, so a free belongs to the entry before it."""
    times = np.argsort(rows, kind="stable")
    is_free = nbytes[times] < 0
    is_paired = is_free & (np.diff(rows[times], prepend=-1) == 0)
    lower, upper = np.arange(len(rows)), np.full(len(rows), len(rows))
    upper[times[np.flatnonzero(is_paired) - 1]] = times[is_paired]
    earlier = times[is_free & ~is_paired]
    lower[earlier], upper[earlier] = 0, np.maximum(earlier, 1)
    kept = np.concatenate([np.sort(earlier), np.flatnonzero(nbytes >= 0)])
    return Lifetimes(lower[kept], upper[kept], np.maximum(nbytes, ~nbytes)[kept])


def _unwind_stacks(keys: Ints, nbytes: Ints) -> Lifetimes:
    """A release ends what its thread allocated under at least as many marks as it leaves."""
    upper = np.full(len(keys), len(keys))
    stacks: dict[int, list[tuple[int, int]]] = collections.defaultdict(list)
    for time, (key, size) in enumerate(zip(keys.tolist(), nbytes.tolist(), strict=True)):
        stack = stacks[key >> DEPTH_BITS]
        if size >= 0:
            stack.append((key, time))
        while size < 0 and stack and stack[-1][0] >= key:
            upper[stack.pop()[1]] = time
    lower = np.flatnonzero(nbytes >= 0)
    return Lifetimes(lower, upper[lower], nbytes[lower])


@contextmanager
def record(allocator: Any = None) -> Iterator[Recording]:
    """Record every allocation and free, from Python, compiled code, any thread and the hooks.

    The result is in `recording.lifetimes`. The default allocator is `get_allocator()`.
    """
    allocator = get_allocator() if allocator is None else allocator
    require_type(allocator, BaseAllocator, "record needs a Pool, Allocator or Arena")
    allocator._require_open()
    recording = Recording(allocator)
    with undoing(partial(recording._end, allocator)):
        recording._begin(allocator)
        yield recording
