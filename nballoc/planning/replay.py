"""Run lifetimes through an allocator."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from nballoc.allocators.allocator import Allocator
from nballoc.allocators.piece_allocator import PieceAllocator
from nballoc.compiler.decorators import entry
from nballoc.compiler.runtime.numpy_handler import unhooked
from nballoc.devices.base import Device, Region
from nballoc.display.style import counted
from nballoc.kernels.alloc.allocate import allocate
from nballoc.kernels.alloc.handles import free_piece
from nballoc.kernels.tables import PIECE, block_at, heap_at, row_of
from nballoc.planning import displays
from nballoc.planning.arrays import Ints, frozen
from nballoc.planning.events import event_order, most_live
from nballoc.planning.lifetimes import Lifetimes
from nballoc.units import format_bytes, require_type


@dataclass(frozen=True, eq=False, repr=False)
class Replay:
    """Where an allocator put each buffer."""

    lifetimes: Lifetimes
    offsets: Ints
    peak: int
    """The highest byte used."""
    live_peak: int
    """The most bytes that were live at once, each size rounded up to the alignment."""
    seconds: float
    """The time that the allocations and frees took."""

    @property
    def fragmentation(self) -> float:
        """The share of the peak that live buffers do not account for, from 0 to 1."""
        return 1 - self.live_peak / self.peak if self.peak else 0.0

    def plot(self, ax: Any = None) -> Any:
        """Draw each buffer by time and offset on `ax`, or on a new figure. Returns the Axes.

        Needs the extra `plot`.
        """
        count = counted(len(self.offsets), "buffer")
        title = f"Replay of {count}, fragmentation {self.fragmentation:.1%}"
        return displays.plot_table(title, self.lifetimes._table, ax, self.offsets, self.peak)

    def _repr_html_(self) -> str:
        figures = {
            "live peak, aligned": format_bytes(self.live_peak),
            "peak": format_bytes(self.peak),
            "fragmentation": f"{self.fragmentation:.1%}",
        }
        return displays.table_html(
            "Replay", self.lifetimes._table, figures, self.offsets, self.peak
        )

    def __repr__(self) -> str:
        return (
            f"<Replay: {counted(len(self.offsets), 'buffer')}, peak {format_bytes(self.peak)}, "
            f"fragmentation {self.fragmentation:.1%}>"
        )


class _Offsets(Device):
    """Room for any table, with no memory behind it."""

    def _open(self, limit: int | None, alignment: int) -> Region:
        return Region(alignment, 2**62, 2**62, has_bytes=False)

    def _close(self, committed: int) -> None:
        pass


def boundless_allocator(policy: str, alignment: int) -> Allocator:
    """An allocator that is only good for replays, but for those of any size."""
    return Allocator(alignment=alignment, policy=policy, device=_Offsets())


@entry
def _run(address: int, serial: int, events: Ints, size: Ints, handles: Ints, offsets: Ints) -> bool:
    """After a failure the remaining frees still run, so that nothing is left behind."""
    heap, succeeded = heap_at(address), True
    for step in range(len(events)):
        row = events[step]
        if row < 0:
            if handles[~row] != 0:
                free_piece(heap, serial, handles[~row])
        elif succeeded:
            handle = allocate(heap, serial, size[row], PIECE)
            handles[row] = handle
            succeeded = handle != 0
            offsets[row] = block_at(heap, row_of(handle)).offset
    return succeeded


@unhooked
def replay(lifetimes: Lifetimes, allocator: Any) -> Replay:
    """Allocate and free every buffer in order of time, in one compiled loop.

    At one time frees come before allocations, each in row order. The allocator chooses the
    offsets, so pins and per-buffer alignments play no part. Everything is freed again, also
    if an `AllocationError` ends the replay.
    """
    require_type(lifetimes, Lifetimes, "replay needs Lifetimes")
    require_type(allocator, PieceAllocator, "replay needs an Allocator or a Pool")
    allocator._require_open()
    lower, upper, size = lifetimes.lower, lifetimes.upper, lifetimes.size
    events = event_order(lower, upper)
    handles, offsets = np.full_like(size, 0), np.full_like(size, 0)
    tables = size, handles, offsets
    _run.call(allocator._address, allocator._serial, events[:0], *tables)  # compile, untimed
    start = time.perf_counter()
    if not _run.call(allocator._address, allocator._serial, events, *tables):
        raise allocator._failure()
    seconds = time.perf_counter() - start
    allocator._deliver()
    aligned = -(-size // allocator.alignment) * allocator.alignment
    live_peak = most_live(lower, upper, aligned)
    peak = int((offsets + aligned).max(initial=0))
    return Replay(lifetimes, frozen(offsets), peak, live_peak, seconds)
