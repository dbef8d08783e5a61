"""Turn what an allocator does into lifetimes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from nballoc._interrupts import undoing
from nballoc._locks import Mutex
from nballoc.allocators.base import BaseAllocator
from nballoc.allocators.registry import get_allocator
from nballoc.compiler.runtime.numpy_handler import unhooked
from nballoc.hooks.blocks import allocator_in_use
from nballoc.kernels.admin import maintenance
from nballoc.kernels.recording import ENTRY
from nballoc.kernels.tables import view
from nballoc.planning.lifetimes import Lifetimes
from nballoc.planning.pairing import Columns, pair_blocks, pair_stacks
from nballoc.planning.table import recorded_table
from nballoc.units import require_type

_mutex = Mutex()
_running: set["Recording"] = set()  # those of one allocator share its entries


class Recording:
    """What `record` gives."""

    def __init__(self, allocator: BaseAllocator) -> None:
        self._allocator: BaseAllocator | None = allocator
        self._pair_up = pair_stacks if allocator._heap["is_arena"] else pair_blocks
        self._start: int | None = None  # among the entries, while this recording runs
        self._columns: Columns | None = None  # None once memory has run out
        self._lifetimes: Lifetimes | None = None

    @property
    @unhooked
    @_mutex
    def lifetimes(self) -> Lifetimes:
        """One row for each allocation so far, with its requested size. Time counts events.

        A block that is still live ends with the recording. One from before the recording has a
        row, which starts at 0, only if it was freed meanwhile.
        """
        self._read_entries()
        if self._columns is None:
            raise MemoryError(
                "the recording ran out of memory, so it is not complete; record a shorter stretch"
            )
        if self._lifetimes is None:
            self._lifetimes = Lifetimes._of(recorded_table(*self._columns))
        return self._lifetimes

    @_mutex
    def _begin(self, allocator: BaseAllocator) -> None:
        _running.add(self)
        if not allocator._heap["recording"]:
            allocator._storage.start_recording()
        self._start = maintenance.cut_recording(allocator._address)

    def _read_entries(self) -> None:
        if self._allocator is not None and self._start is not None:
            heap, end = self._allocator._heap, maintenance.cut_recording(self._allocator._address)
            self._lifetimes = self._columns = None
            if heap["recorder.limit"]:
                count = (end - self._start) // ENTRY.itemsize
                entries = view(int(heap["recording"]) + self._start, ENTRY, count)
                self._columns = self._pair_up(entries)

    @unhooked
    @_mutex
    def _end(self, allocator: BaseAllocator) -> None:
        with suppress(MemoryError):  # `lifetimes` reports it
            self._read_entries()
        self._allocator = None
        _running.discard(self)
        if not any(each._allocator is allocator for each in _running.copy()):
            allocator._storage.stop_recording()

    def __repr__(self) -> str:
        return f"<Recording, {'ended' if self._allocator is None else 'running'}>"


@contextmanager
def record(allocator: Any = None) -> Iterator[Recording]:
    """Record every allocation and free, from Python, compiled code, any thread and the hooks.

    The result is in `recording.lifetimes`. By default it watches the allocator in use: that of
    the innermost open `use` block, else the installed one, else `get_allocator()`.
    """
    allocator = allocator_in_use() if allocator is None else allocator
    allocator = get_allocator() if allocator is None else allocator
    require_type(allocator, BaseAllocator, "record needs a Pool, Allocator or Arena")
    allocator._require_open()
    recording = Recording(allocator)
    with undoing(partial(recording._end, allocator)):
        recording._begin(allocator)
        yield recording
