"""The records that make up an allocator, and their invariants.

    heap      one per allocator: its settings, counters, bins and lock
    block     a run of bytes in the device: a gap or an allocation
    row       the number of a block in the tables; row 0 is the sentinel and means "none"
    meminfo   the reference count of the arrays on a block, laid out as Numba's MemInfo
    thread    what one thread keeps in one heap: its cache (Pool) or its stack (Arena)
    serial    tells apart the allocators that use the same heap record in turn
    stamp     generation << 37 | size class << 30 | tag | INHERITED | LABELLED | kind << 8 | state
    handle    generation << 37 | size class << 30 | row

The size class is 0 for a block that no cache takes. It is in the handle so that `free` knows
which list to write to before the row has arrived from memory.

Heap and thread records are never unmapped, only reused. Compiled code may thus hold the pair
(heap, serial) without a reference count: a stale pair is found out, not followed.
"""

import ctypes
import mmap
from typing import Annotated, Any

import numpy as np

from nballoc.compiler.decorators import kernel
from nballoc.compiler.language.addresses import array_at, global_record, record_at
from nballoc.compiler.language.intrinsics import index
from nballoc.compiler.language.split_records import SplitRecord, joining
from nballoc.compiler.language.wrapping import wrapping_add
from nballoc.compiler.runtime.meminfo import ALLOCATOR_FIELDS, MEMINFO_FIELDS
from nballoc.kernels.layouts import (
    CACHE_LINE as CACHE_LINE,
    flattened,
    record_of,
    record_of_lines,
    with_overlay,
)
from nballoc.kernels.spin_lock import LOCK

PAGE = mmap.PAGESIZE
PAGE_SHIFT = PAGE.bit_length() - 1
SECTION = 2 << 20  # a pool commits its addresses in runs of this size
LARGEST_SMALL = 1024  # arrays up to this size may be packed into slabs
SLAB_LISTS = (LARGEST_SMALL + 2 * CACHE_LINE) // 8
BIN_COUNT = 2048
CLASS_COUNT = 512  # enough for any int64, so that the fast path needs no range check
THREAD_SLOTS = 64
ROW_MASK = 2**30 - 1
CLASS_SHIFT = 30
CLASS_MASK = 127 << CLASS_SHIFT
GENERATION_STEP = 2**37
NAME_MASK = 2**63 - 1 - ROW_MASK  # what a stamp and a handle have in common
CLOSED = -2  # the serial of a closed heap

# The states of a block. From CACHED on it is allocated from the heap; from PIECE on it is in use.
SPARE = 0  # the row describes nothing
GAP = 1
CACHED = 2  # in a thread's cache
PIECE = 3  # named by a handle
VIEWED = 4  # a piece that has had a view; the piece holds one reference to its meminfo
WHOLE = 5  # the piece of `memory()`: like VIEWED, but it takes no space and stays
CLAIMED = 6  # a piece that some thread is in the middle of viewing
ARRAY = 7  # owned by arrays alone
CHUNK = 8  # part of an arena's stack
SLAB = 9  # holds several small arrays
STATE_MASK = 0xFF
KIND_SHIFT = 8
KIND_MASK = 7 << KIND_SHIFT
LABELLED = 1 << 11
DETAIL_MASK = KIND_MASK | LABELLED
INHERITED = 1 << 12  # an array of a dead pool that had this heap before
TAG_SHIFT = 14
TAG_MASK = (1 << CLASS_SHIFT) - (1 << TAG_SHIFT)

# The heap's fields that hold a reserved range of addresses, which is committed from its start.
RANGES = ("base", "extents", "links", "meminfos", "recording", "page_map", "sections", "directory")
DEVICE, EXTENTS, LINKS, MEMINFOS, RECORDING, PAGE_MAP, SECTIONS, DIRECTORY = range(len(RANGES))


# Blocks tile the device in a ring through the sentinel:
#   next.offset == offset + size,  next.prev == row,  and no two gaps are neighbours.
# An allocation of no bytes has a row, but is not in the ring.
# A row is in two tables, because the fast paths need only its extent.
_EXTENT = record_of("stamp", "offset", "size", "nbytes")  # the last is what was requested
_LINK = record_of(
    "label",  # if LABELLED, the piece's dtype, as the address of a C string
    ("prev", np.uint32),
    ("next", np.uint32),
    ("left", np.uint32),  # gap: links within its bin. Chunk: the chunk beneath
    ("right", np.uint32),  # spare row: the next in their list
    ("parent", np.uint32),
    ("bin", np.uint32),  # of a gap. Slabs and large blocks have uses of their own for it
)
BLOCK = np.dtype(_EXTENT.descr + _LINK.descr, align=True)  # a copy of a whole row

# Two words live where a block in that state has room, which keeps a row within a cache line:
#   next_cached   of a CACHED block: the handle that comes after it on its thread's stack
#   dirty_bytes   of a new array that is to be ZEROED: how many leading bytes may not be zero
EXTENT = with_overlay(_EXTENT, "next_cached", over="nbytes")
LINK = with_overlay(_LINK, "dirty_bytes", over="label")

# Numba reads `dtor_info` only if there is a destructor, so here that word says who watches.
MEMINFO = record_of_lines(
    [*(field.replace("dtor_info", "watchers") for field in MEMINFO_FIELDS), "handle", "recorded_at"]
)

# Why a call failed. The first FAILURE_FIELDS describe an `AllocationError`.
# A thread's own record also says which hook target that thread has chosen, whether a hook has
# refused its last request, and for the profiler which line it is running.
FAILURE = record_of_lines(
    ["cause", "requested", "available", "largest_gap", "limit", "live", "serial"],
    ["target", "refused", "line"],
)

MARK = record_of("name", "top", "chunk")

#   held == sum(block.size for each cached block)
#   chunk's address <= top <= end
THREAD = record_of_lines(
    [
        "owner",  # thread identity, or 0
        "busy",  # the owner is between `enter` and `leave`
        "gate",  # the heap's serial while the owner may enter
        "lock_gate",  # the same, but only while it is alone, and also during a recording
        "held",
        "tag",  # in the stamps of its pieces
        "own_piece",  # tag | PIECE, or -1 if it has no tag
        "collision",  # address of the next record whose owner hashes to the same slot
    ],
    # What an arena's fast paths use, for as long as the lease holds.
    ["lease", "mark_lease", "is_leased", "live_top", "live_end", "live_mark", "live_mark_top"],
    # An arena's stack. `marks` is an array's address; a worker is a thread not started by Python.
    ["top", "end", "chunk", "marks", "mark_count", "mark_room", "last_mark", "is_worker"],
    [
        "attached",
        "recording_gate",  # like `gate`, but open only during a recording
        "next_entry",  # address of the next entry in this thread's segment
        "segment_end",
        "recorded_time",
        "unreported",  # bytes that the meter has counted on this thread
        "next",  # address of the next attached record
    ],
    ["epoch", "lost_tags", "next_row", "end_of_rows"],  # those rows are spare, and are its own
    [("heads", np.int64, (CLASS_COUNT,))],  # the handle that each class hands out next, or 0
)

# The parts of a heap. Each belongs to the module of about the same name.
_GROWTH = record_of(
    "span",  # the most that the heap's size may grow to
    "step",
    "is_allowed",
    "is_capped",  # the user has set the limit
)
_ROWS = record_of("spare", "committed", "limit", "salt")

#   dirty == PAGE * the number of set bits in the page map
_PAGES = record_of(
    "high",  # the highest byte ever allocated
    "clean_from",  # every page below this offset is dirty
    "dirty",
    "fresh_is_zero",
    "may_be_huge",
)
_RETENTION = record_of(
    "allowance",  # idle bytes to keep
    "extra",  # more of them, for as long as a loop needs them
    "most_allocated",  # the most and the fewest bytes that were allocated lately
    "least_allocated",
    "purge_at_idle",  # no purge pays before more bytes than this are idle
    "purge_at_dirty",  # or before more than this are dirty
    "freed_sizes",  # a bit for each doubling of size in which a block was freed
    "refaulted",  # bytes that were made dirty again since the last purge
    "purged_at",  # a time
    "adaptive",  # there may be an extra
    "most_extra",
    "needed",  # the most resident bytes that the process has had without the idle ones
)
_CACHES = record_of(
    "rounded",  # bytes in the blocks that have a size class
    "small_blocks",  # how many of those hold at most LARGEST_SMALL bytes
    "limit",  # for one thread
    "shared_limit",  # for all threads, before it grows with the peak
    "stagger",  # added to the blocks of the larger size classes
)
_THREADS = record_of(
    "first",  # address of the first attached record
    "count",
    "gates_open",
    "orphans",  # chunks of threads that have ended
)
_METER = record_of("nbytes", "peak")
_RECORDER = record_of_lines(
    ["time"],  # no later entry has an earlier one
    ["used", "room", "limit", ("lock", LOCK)],
)

#   queued - delivered == the number of events that wait for the listeners
_EVENTS = record_of(
    "queued",
    "delivered",
    ("overflow", np.int64, (3,)),  # by event: the bytes of those that found the queue full
)
_SLABS = record_of(
    "vacant",  # bytes in their vacant slots
    "size",  # of all together
    "requests",  # that might have been packed
    "least_alignment",  # of their arrays
    ("lists", np.uint32, (SLAB_LISTS,)),
)
_BINS = record_of(
    "summary",  # bit w is set where occupied[w] != 0
    ("occupied", np.int64, (BIN_COUNT // 64,)),
    ("heads", np.uint32, (BIN_COUNT,)),
)

#   size == allocated + sum(gap.size)
#   allocated == sum(block.size for each block that is no gap)
#   allocated - inherited - slabs.vacant <= limit
HEAP = record_of_lines(
    # These outlive an allocator.
    [("lock", LOCK), "next_heap", "sweeping"],
    # The fast paths read the next three lines, which seldom change.
    [
        "serial",
        "base",
        "extents",
        "meminfos",
        "mask",  # alignment - 1
        "row_count",
        "cache_budget",  # for each thread
        "crowded",  # more than one thread is attached
    ],
    [
        "largest_cached",  # 0 where there are no caches
        "shift",  # log2(alignment)
        "best_fit",
        "debug",
        "has_bytes",  # the device is memory that this process can read
        "limit",  # the most bytes in blocks
        "identity",  # the serial, kept after `close`
        "directory",  # finds the row of a NumPy array; 0 where no hook can serve
    ],
    [("nrt", record_of(*ALLOCATOR_FIELDS)), "is_metered"],  # the allocator of every meminfo
    # Settings for the slow paths.
    [
        "links",
        "page_map",  # 0 where the pages are not ours to give back
        "sections",  # a byte for each; 0 but in a pool
        "recording",  # where a recording's entries go, or 0
        "largest_request",
        "is_arena",
        ("growth", _GROWTH),
    ],
    # Changed under the lock.
    ["size", "allocated", "peak", ("pages", _PAGES)],
    [
        "inherited",  # bytes in the blocks of a dead pool
        "empties",  # allocations of no bytes
        "whole",  # handle of `memory()`
        "failures",
        ("rows", _ROWS),
    ],
    [("retention", _RETENTION), ("threads", _THREADS)],
    [("caches", _CACHES)],
    [("meter", _METER)],
    [("recorder", _RECORDER)],
    [("events", _EVENTS)],
    [("committed", np.int64, (len(RANGES),))],  # the bytes at the start of each range
    [("pending", np.int64, (FAILURE.itemsize // 8,))],  # a FAILURE that nobody has raised
    [("slabs", _SLABS)],
    [("bins", _BINS)],
)
FLAT_HEAP = flattened(HEAP)  # for Python, which writes `heap["pages.dirty"]`

# The heap record is followed by the guest's thread record, the slots, and the event queue.
SLOT_BYTES = 8192  # a power of two, so that finding a slot takes no multiplication
QUEUE_OFFSET = HEAP.itemsize + (1 + THREAD_SLOTS) * SLOT_BYTES
QUEUE_LENGTH = 16384
HEADER_BYTES = QUEUE_OFFSET + 16 * QUEUE_LENGTH
GUEST_OFFSET = HEAP.itemsize
THREAD_BYTES = THREAD.itemsize
BLOCK_BYTES, HALF_BYTES, MEMINFO_BYTES = BLOCK.itemsize, EXTENT.itemsize, MEMINFO.itemsize
FAILURE_FIELDS = 7
ROW_BYTES = 4
MARK_BYTES = MARK.itemsize
NRT_OFFSET = HEAP.fields["nrt"][1]  # type: ignore[index]
PENDING_OFFSET = HEAP.fields["pending"][1]  # type: ignore[index]

# `heaps` is the address of the newest heap record.
PROCESS = record_of_lines(["heaps", ("list_lock", LOCK), "has_barrier", "listening"])

Heap = Annotated[Any, HEAP]
Thread = Annotated[Any, THREAD]
Block = Annotated[Any, SplitRecord(EXTENT, LINK)]
MemInfo = Annotated[Any, MEMINFO]
Row = Annotated[int, np.dtype(np.uint32)]

heap_at = record_at(HEAP)
thread_at = record_at(THREAD)
meminfo_from = record_at(MEMINFO)
failure_at = record_at(FAILURE)
extents_at = array_at(EXTENT)
links_at = array_at(LINK)
_join = joining(SplitRecord(EXTENT, LINK))
meminfos_at = array_at(MEMINFO)
marks_at = array_at(MARK)
PROCESS_TABLE, process = global_record("nballoc.process", PROCESS)


def view(address: int, dtype: np.dtype[Any], count: int = 1) -> np.ndarray[Any, Any]:
    """Python's way to see `count` records at a raw address."""
    memory: Any = (ctypes.c_char * (count * dtype.itemsize)).from_address(address)
    return np.frombuffer(memory, dtype)


@kernel
def block_at(heap: Heap, row: Row) -> Block:
    rows = heap.row_count
    return _join(extents_at(heap.extents, rows)[row], links_at(heap.links, rows)[row])


@kernel
def meminfo_at(heap: Heap, row: Row) -> MemInfo:
    return meminfos_at(heap.meminfos, heap.row_count)[row]


@kernel
def state_of(block: Block) -> int:
    return block.stamp & STATE_MASK


@kernel
def set_state(block: Block, state: int) -> None:
    block.stamp = (block.stamp & NAME_MASK) | state


@kernel
def aligned(heap: Heap, nbytes: int) -> int:
    """Negative if it does not fit in a word."""
    return wrapping_add(nbytes, heap.mask) & ~heap.mask


@kernel
def kind_of(block: Block) -> int:
    return (block.stamp & KIND_MASK) >> KIND_SHIFT


@kernel
def row_of(handle: int) -> Row:
    return index(handle & ROW_MASK)


@kernel
def handle_of(heap: Heap, row: Row) -> int:
    return (block_at(heap, row).stamp & NAME_MASK) | row


@kernel
def next_handle(handle: int) -> int:
    """The same block in its next generation."""
    return wrapping_add(handle, GENERATION_STEP) & (NAME_MASK | ROW_MASK)


@kernel
def class_in(stamp_or_handle: int) -> Row:
    return index((stamp_or_handle & CLASS_MASK) >> CLASS_SHIFT)


@kernel
def set_class(block: Block, size_class: Row) -> None:
    block.stamp = (block.stamp & ~CLASS_MASK) | (size_class << CLASS_SHIFT)
