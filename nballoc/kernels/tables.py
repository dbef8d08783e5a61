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
from nballoc.kernels.spin_lock import LOCK

CACHE_LINE = 64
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


def _record(*lines: list[tuple[Any, ...] | str]) -> np.dtype[Any]:
    """A dtype in which each list of fields starts a cache line. A bare name is an int64."""
    names, formats, offsets, end = [], [], [], 0
    for line in lines:
        for field in line:
            name, *form = (field, np.int64) if isinstance(field, str) else field
            dtype = np.dtype(tuple(form) if len(form) > 1 else form[0])
            names.append(name)
            formats.append(dtype)
            offsets.append(end)
            end += dtype.itemsize
        end += -end % CACHE_LINE
    layout: Any = {"names": names, "formats": formats, "offsets": offsets, "itemsize": end}
    return np.dtype(layout, align=True)


# Blocks tile the device in a ring through the sentinel:
#   next.offset == offset + size,  next.prev == row,  and no two gaps are neighbours.
# An allocation of no bytes has a row, but is not in the ring.
# A row is in two tables, because the fast paths need only its extent.
EXTENT = np.dtype(
    [
        ("stamp", np.int64),
        ("offset", np.int64),
        ("size", np.int64),
        ("nbytes", np.int64),  # as requested. Cached block: the handle of the next on its stack
    ],
    align=True,
)
LINK = np.dtype(
    [
        ("label", np.int64),  # if LABELLED, the piece's dtype, as the address of a C string
        ("prev", np.uint32),
        ("next", np.uint32),
        ("left", np.uint32),  # gap: links within its bin. Chunk: the chunk beneath
        ("right", np.uint32),  # spare row: the next in their list
        ("parent", np.uint32),
        ("bin", np.uint32),  # of a gap. Slabs and large blocks have uses of their own for it
    ],
    align=True,
)
BLOCK = np.dtype(EXTENT.descr + LINK.descr, align=True)  # a copy of a whole row

# `dtor_info` first carries how many bytes `allocate_zeroed` must zero, and then who watches.
MEMINFO = _record([*MEMINFO_FIELDS, "handle", "recorded_at"])

# Why a call failed. The first FAILURE_FIELDS describe an `AllocationError`.
# A thread's own record also says which hook target that thread has chosen, whether a hook has
# refused its last request, and for the profiler which line it is running.
FAILURE = _record(
    ["cause", "requested", "available", "largest_gap", "limit", "live", "serial"],
    ["target", "refused", "line"],
)

MARK = np.dtype([("name", np.int64), ("top", np.int64), ("chunk", np.int64)], align=True)

#   held == sum(block.size for each cached block)
#   chunk's address <= top <= end
THREAD = _record(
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

#   size  == allocated + sum(gap.size)
#   allocated == sum(block.size for each block that is no gap)
#   allocated - inherited - vacant <= limit
#   dirty == PAGE * the number of set bits in the page map
#   queued - delivered == the number of events that wait for the listeners
HEAP = _record(
    # These outlive an allocator.
    [("lock", LOCK), "next_heap", "sweeping"],
    # The fast paths read these, and they seldom change.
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
    # NRT_ExternalAllocator, the same for every meminfo.
    [*(f"nrt_{field}" for field in ALLOCATOR_FIELDS), "is_metered"],
    # Settings for the slow paths.
    [
        "links",
        "span",  # the most that `size` may grow to
        "step",
        "huge_pages",  # may be asked for
        "may_grow",
        "largest_request",
        "row_limit",
        "row_salt",
        "page_map",  # 0 where the pages are not ours to give back
        "fresh_is_zero",
        "sections",  # a byte for each; 0 but in a pool
        "is_capped",  # the user has set the limit
        "cache_limit",  # for one thread
        "shared_cache_limit",  # for all threads, before it grows with the peak
        "least_alignment",  # of the arrays in slabs
        "allowance",  # idle bytes to keep
        "adaptive",
        "gates_open",
        "is_arena",
        "stagger",  # added to the blocks of the larger size classes
    ],
    # Changed under the lock.
    [
        "size",
        "allocated",
        "peak",
        "high",  # the highest byte ever allocated
        "clean_from",  # every page below this offset is dirty
        "dirty",
        "spare",
        "summary",  # bit w is set where occupied[w] != 0
    ],
    [
        "rows_committed",
        "empties",  # allocations of no bytes
        "whole",  # handle of `memory()`
        "failures",
        "threads",  # address of the first attached record
        "thread_count",
        "orphans",  # chunks of threads that have ended
    ],
    # For `heap/retention.py`.
    [
        "grace",
        "most_grace",
        "busiest",  # the most and the fewest bytes that were allocated lately
        "calmest",
        "needed",  # the most resident bytes that the process has had without the idle ones
        "refaulted",  # bytes that were made dirty again since the last purge
        "purged_at",  # a time
        "stuck",  # no purge pays before more bytes than this are idle
        "make_way_at",  # or before more than this are dirty
        "freed_sizes",  # a bit for each doubling of size in which a block was freed
    ],
    [
        "inherited",  # bytes in the blocks of a dead pool
        "vacant",  # bytes in the vacant slots of slabs
        "rounded",  # bytes in the blocks that have a size class
        "small_blocks",  # how many of those hold at most LARGEST_SMALL bytes
        "slab_bytes",
        "packable_requests",
    ],
    ["metered", "metered_peak"],
    [
        "recording",  # where a recording's entries go, or 0
        "recorded_time",  # no later entry has an earlier time
    ],
    [
        "recording_used",
        "recording_room",
        "recording_limit",
        ("recording_lock", LOCK),
        "queued",
        "delivered",
    ],
    [("committed", np.int64, (len(RANGES),))],  # the bytes at the start of each range
    [("overflow", np.int64, (3,))],  # by event: the bytes of those that found the queue full
    [("pending", np.int64, (FAILURE.itemsize // 8,))],  # a FAILURE that nobody has raised
    [("occupied", np.int64, (BIN_COUNT // 64,))],
    [("slabs", np.uint32, (SLAB_LISTS,))],
    [("bins", np.uint32, (BIN_COUNT,))],
)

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
NRT_OFFSET = HEAP.fields["nrt_malloc"][1]  # type: ignore[index]
PENDING_OFFSET = HEAP.fields["pending"][1]  # type: ignore[index]

# `heaps` is the address of the newest heap record.
PROCESS = _record(["heaps", ("list_lock", LOCK), "has_barrier", "listening"])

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
