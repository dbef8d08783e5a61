"""An arena's stacks, one for each thread.

A stack is a chain of chunks from the heap. Its top chunk grows in place while it can, so a
lone thread's stack is one run of bytes. All here needs the lock; `bump.py` has the fast paths.
"""

from nballoc import system
from nballoc.compiler.decorators import kernel, routine, routine_for
from nballoc.compiler.language.atomics import atomic_load, atomic_store
from nballoc.compiler.language.intrinsics import index
from nballoc.kernels import tables
from nballoc.kernels.alloc.carving import carve_rarely
from nballoc.kernels.heap.coalesce import coalesce_rarely
from nballoc.kernels.heap.debugging import poison
from nballoc.kernels.heap.growth import extend, shorten
from nballoc.kernels.heap.pages import touch
from nballoc.kernels.recording import record_stack
from nballoc.kernels.tables import Heap, Row, Thread, block_at, marks_at, thread_at
from nballoc.kernels.threads import admit_others, exclude_others
from nballoc.system import thread_identity

_FIRST_CHUNK = 64 << 10


@kernel
def _chunk_start(heap: Heap, row: Row) -> int:
    return heap.base + block_at(heap, row).offset if row != 0 else 0


@kernel
def settle_chunk(heap: Heap, thread: Thread) -> None:
    """Write into the top chunk how much of it is in use."""
    if thread.chunk != 0:
        block_at(heap, thread.chunk).nbytes = thread.top - _chunk_start(heap, thread.chunk)


@kernel
def end_lease(thread: Thread) -> None:
    """Take over the top from the fast paths. Only the owner may do so without a barrier."""
    if thread.is_leased:
        thread.top = atomic_load(thread, "live_top")
    thread.lease = thread.mark_lease = thread.is_leased = 0


@kernel
def freeze_stacks(heap: Heap) -> None:
    """With the threads halted, end every lease, so that the stacks may be read and changed."""
    if heap.is_arena:
        _end_leases(heap)


@routine_for("is_arena")
def _end_leases(heap: Heap) -> None:
    others, address = False, heap.threads.first
    while address != 0:
        thread = thread_at(address)
        others |= thread.lease != 0 and thread.owner != thread_identity()
        atomic_store(thread, "lease", 0)
        atomic_store(thread, "mark_lease", 0)
        address = thread.next
    if others:
        system.barrier()
    address = heap.threads.first
    while address != 0:
        end_lease(thread_at(address))
        settle_chunk(heap, thread_at(address))
        address = thread_at(address).next


@routine
def free_chunks(heap: Heap, row: Row, last: Row) -> None:
    """Free a chain of chunks, from `row` down to but not including `last`."""
    while row != last:
        beneath = block_at(heap, row).left
        if heap.debug:
            poison(heap, block_at(heap, row).offset, block_at(heap, row).nbytes)
        coalesce_rarely(heap, row)
        row = beneath


@routine
def poison_above_mark(heap: Heap, thread: Thread) -> None:
    """Poison what lies above the last mark, but for the chunks that `free_chunks` will get."""
    mark = marks_at(thread.marks, thread.mark_count)[thread.mark_count - 1]
    settle_chunk(heap, thread)
    first, last = block_at(heap, mark.chunk), block_at(heap, thread.chunk)
    if mark.chunk != 0:
        start = mark.top - heap.base
        poison(heap, start, first.offset + first.nbytes - start)
    if mark.chunk != thread.chunk:
        poison(heap, last.offset, last.nbytes)


@kernel
def _stand_on(heap: Heap, thread: Thread, row: Row, top: int) -> None:
    thread.chunk, thread.top = row, top
    thread.end = _chunk_start(heap, row) + block_at(heap, row).size


@kernel
def _move_marks(thread: Thread, chunk: int, top: int) -> None:
    """Marks that stand at the top follow it to a place that means the same."""
    marks = marks_at(thread.marks, thread.mark_count)
    for position in range(thread.mark_count - 1, -1, -1):
        mark = marks[position]
        if mark.chunk != thread.chunk or mark.top != thread.top:
            break
        mark.chunk, mark.top = chunk, top


@routine
def shrink_stack(heap: Heap, thread: Thread) -> None:
    """Give the unused end of a stack back to the heap."""
    row = index(thread.chunk)
    if row == 0:
        return
    settle_chunk(heap, thread)
    chunk = block_at(heap, row)
    if chunk.nbytes == 0:
        beneath = chunk.left
        top = _chunk_start(heap, beneath) + block_at(heap, beneath).nbytes
        _move_marks(thread, beneath, top)
        coalesce_rarely(heap, row)
        _stand_on(heap, thread, beneath, top)
    else:
        shorten(heap, row, chunk.nbytes)
        _stand_on(heap, thread, row, thread.top)


@routine_for("is_arena")
def shrink_stacks(heap: Heap) -> None:
    """With the threads halted, shrink every stack."""
    freeze_stacks(heap)
    address = heap.threads.first
    while address != 0:
        shrink_stack(heap, thread_at(address))
        address = thread_at(address).next


@kernel
def _make_room(heap: Heap, thread: Thread, size: int) -> bool:
    """Get `size` bytes above the top: by lengthening the top chunk, or else in a new one."""
    row = index(thread.chunk)
    if size <= thread.end - thread.top:
        return True
    if row == 0 or not extend(heap, row, thread.top - _chunk_start(heap, row) + size):
        shrink_stack(heap, thread)
        row = carve_rarely(heap, thread, size)
        if row == 0:
            return False
        chunk = block_at(heap, row)
        tables.set_state(chunk, tables.CHUNK)
        chunk.left = thread.chunk
        settle_chunk(heap, thread)
        _move_marks(thread, row, _chunk_start(heap, row))
        thread.top = _chunk_start(heap, row)
    touch(heap, block_at(heap, row))
    _stand_on(heap, thread, row, thread.top)
    return True


@routine
def grow_stack(heap: Heap, thread: Thread, size: int) -> int:
    """Ask for room to spare, then for just enough, then again with what other stacks leave."""
    spare = min(max(_FIRST_CHUNK, block_at(heap, thread.chunk).size), heap.limit // 16)
    for attempt in range(3):
        if attempt == 2:
            exclude_others(heap)
            shrink_stacks(heap)
            admit_others(heap)
        if _make_room(heap, thread, max(size, tables.aligned(heap, spare) if attempt == 0 else 0)):
            return 1
    return 0


@routine
def empty_stack(heap: Heap, thread: Thread) -> None:
    """Free a whole stack, and forget its marks."""
    free_chunks(heap, thread.chunk, 0)
    thread.chunk = thread.top = thread.end = thread.mark_count = 0
    if heap.recording:
        record_stack(heap, thread, -1)


@routine
def unwind(heap: Heap, thread: Thread) -> None:
    """Go back to the last mark, which lies in a lower chunk. The top chunk stays, empty.

    So a loop that has once outgrown a chunk does not cross that boundary in every round.
    """
    mark = marks_at(thread.marks, thread.mark_count)[thread.mark_count - 1]
    kept = index(thread.chunk)
    free_chunks(heap, block_at(heap, kept).left, mark.chunk)
    _stand_on(heap, thread, mark.chunk, mark.top)
    shrink_stack(heap, thread)
    block_at(heap, kept).left = thread.chunk
    _move_marks(thread, kept, _chunk_start(heap, kept))
    _stand_on(heap, thread, kept, mark.top)
