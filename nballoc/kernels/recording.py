"""A recording: an entry for each allocation and each deallocation.

Each thread fills a segment of its own, so that threads need not take turns. The entries' times
put them back in one order. A lone thread simply counts. Several read the processor's clock, and
correct it so that time rises within each thread and for each block, however coarse that clock is.
"""

import numpy as np

from nballoc import system
from nballoc.compiler.decorators import kernel, routine_for
from nballoc.compiler.language.addresses import address_of, record_at
from nballoc.compiler.language.atomics import atomic_add, atomic_load, atomic_store
from nballoc.compiler.language.intrinsics import likely
from nballoc.kernels.ranges import commit_range
from nballoc.kernels.spin_lock import acquire, release
from nballoc.kernels.tables import RECORDING, Heap, Row, Thread, meminfo_at, thread_at
from nballoc.kernels.threads import guest

# `nbytes` is complemented for a deallocation. An entry that was never written has the time 0.
ENTRY = np.dtype([("time", np.int64), ("key", np.int64), ("nbytes", np.int64)], align=True)

# The key is the block's row. In an arena it is the thread's record and a depth in marks.
DEPTH_BITS = 20

_ENTRY_BYTES = ENTRY.itemsize
_SEGMENT_BYTES = 512 * _ENTRY_BYTES
_COMMIT_STEP = 2 << 20
_entry_at = record_at(ENTRY)


@kernel
def _commit(heap: Heap, room: int) -> int:
    acquire(heap.recorder.lock)
    is_committed = commit_range(heap, RECORDING, heap.recording, room)
    release(heap.recorder.lock)
    return is_committed


@routine_for("recording")
def _start_segment(heap: Heap, thread: Thread) -> int:
    """Returns 0 if there is no room, and lets Python know by zeroing the limit."""
    end = atomic_add(heap.recorder, "used", _SEGMENT_BYTES) + _SEGMENT_BYTES
    if end > atomic_load(heap.recorder, "room"):
        room = (end + _COMMIT_STEP - 1) & -_COMMIT_STEP
        if room > atomic_load(heap.recorder, "limit") or not _commit(heap, room):
            atomic_store(heap.recorder, "limit", 0)
            return 0
        atomic_store(heap.recorder, "room", room)
    thread.segment_end = heap.recording + end
    thread.next_entry = thread.segment_end - _SEGMENT_BYTES
    return 1


@kernel
def end_segment(thread: Thread) -> None:
    thread.next_entry = thread.segment_end = 0


@routine_for("recording")
def catch_up(heap: Heap, end_segments: int) -> None:
    """With the heap stopped, give later entries later times, and if asked later places too."""
    address = heap.threads.first
    while address != 0:
        thread = thread_at(address)
        heap.recorder.time = max(heap.recorder.time, thread.recorded_time)
        if end_segments:
            end_segment(thread)
        address = thread.next
    if end_segments:
        end_segment(guest(heap))


@kernel
def _time_after(heap: Heap, thread: Thread, earlier: int) -> int:
    time = max(system.ticks(), max(earlier, heap.recorder.time, thread.recorded_time) + 1)
    if likely(thread.owner != 0):
        thread.recorded_time = time
    else:  # the guest holds the lock
        heap.recorder.time = time
    return time


@kernel
def _next_count(heap: Heap) -> int:
    heap.recorder.time += 1
    return heap.recorder.time


@kernel
def _append(heap: Heap, thread: Thread, time: int, key: int, nbytes: int) -> None:
    if likely(thread.next_entry != thread.segment_end) or _start_segment(heap, thread):
        entry = _entry_at(thread.next_entry)
        thread.next_entry += _ENTRY_BYTES
        entry.time, entry.key, entry.nbytes = time, key, nbytes


@kernel
def record_block(heap: Heap, thread: Thread, row: Row, nbytes: int) -> None:
    """In a recording, note an allocation of `nbytes` or a deallocation of `~nbytes`."""
    if heap.crowded:
        meminfo = meminfo_at(heap, row)
        time = _time_after(heap, thread, meminfo.recorded_at)
        meminfo.recorded_at = time
    else:
        time = _next_count(heap)
    _append(heap, thread, time, row, nbytes)


@routine_for("recording")
def record_block_rarely(heap: Heap, thread: Thread, row: Row, nbytes: int) -> None:
    """`record_block`, for the callers that are too rare to inline it."""
    record_block(heap, thread, row, nbytes)


@kernel
def record_stack(heap: Heap, thread: Thread, nbytes: int) -> None:
    """In a recording, note `nbytes` on an arena's stack, or with -1 a return to its last mark."""
    key = ((address_of(thread) >> 4) << DEPTH_BITS) | min(thread.mark_count, (1 << DEPTH_BITS) - 1)
    time = _time_after(heap, thread, 0) if heap.crowded else _next_count(heap)
    _append(heap, thread, time, key, nbytes)
