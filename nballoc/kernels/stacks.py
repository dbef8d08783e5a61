"""An arena's stacks, one for each thread.

A stack is a chain of chunks from the heap. Its top chunk grows in place while it can, so a
lone thread's stack is one run of bytes. The marks form a second stack, and a mark's name holds
its position there, which lets `release` tell a stale or foreign mark in O(1).
"""

from nballoc.kernels.allocation import TENTATIVE, ZEROED
from nballoc.kernels.coalesce import release
from nballoc.kernels.compiler import kernel, routine
from nballoc.kernels.failures import BAD_MARK, BAD_SIZE, IS_CLOSED, SYSTEM, fail, fail_request
from nballoc.kernels.growth import extend
from nballoc.kernels.intrinsics import below, fill_bytes, index, likely
from nballoc.kernels.libc import realloc
from nballoc.kernels.pages import touch
from nballoc.kernels.placement import place_rarely
from nballoc.kernels.rows import link_before, new_row
from nballoc.kernels.tables import (
    CHUNK,
    GENERATION_MASK,
    GENERATION_STEP,
    MARK_BYTES,
    Heap,
    Row,
    Thread,
    aligned,
    block_at,
    marks_at,
    set_state,
    thread_at,
)
from nballoc.kernels.threads import (
    enter,
    halt_threads,
    holds_lock,
    leave,
    lock,
    resume_threads,
    this_thread,
    unlock,
)

_FIRST_CHUNK = 64 << 10
_SCRAMBLE = 0x2545F4914F6CDD1D


@kernel
def _chunk_start(heap: Heap, row: Row) -> int:
    return heap.base + block_at(heap, row).offset if row != 0 else 0


@kernel
def settle_chunk(heap: Heap, thread: Thread) -> None:
    """Write into the top chunk how much of it is in use."""
    if thread.chunk != 0:
        block_at(heap, thread.chunk).nbytes = thread.top - _chunk_start(heap, thread.chunk)


@routine
def release_chunks(heap: Heap, row: Row, last: Row) -> None:
    """Free a chain of chunks, from `row` down to but not including `last`."""
    while row != last:
        beneath = block_at(heap, row).left
        release(heap, row)
        row = beneath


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
        release(heap, row)
        _stand_on(heap, thread, beneath, top)
    elif chunk.nbytes < chunk.size:
        rest = new_row(heap)
        if rest != 0:
            tail = block_at(heap, rest)
            tail.offset, tail.size = chunk.offset + chunk.nbytes, chunk.size - chunk.nbytes
            chunk.size = chunk.nbytes
            link_before(heap, rest, chunk.next)
            release(heap, rest)
            thread.end = thread.top


@routine
def shrink_stacks(heap: Heap) -> None:
    """With the threads halted, shrink every stack."""
    address = heap.threads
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
        row = place_rarely(heap, thread, size)
        if row == 0:
            return False
        chunk = block_at(heap, row)
        set_state(chunk, CHUNK)
        chunk.left, chunk.kind = thread.chunk, 0
        settle_chunk(heap, thread)
        _move_marks(thread, row, _chunk_start(heap, row))
        thread.top = _chunk_start(heap, row)
    touch(heap, block_at(heap, row))
    _stand_on(heap, thread, row, thread.top)
    return True


@kernel
def _grow_stack(heap: Heap, thread: Thread, size: int) -> bool:
    """Ask for room to spare, then for just enough, then again with what other stacks leave."""
    spare = min(max(_FIRST_CHUNK, block_at(heap, thread.chunk).size), heap.limit // 16)
    for attempt in range(3):
        if attempt == 2:
            shared = holds_lock(heap)
            if shared:
                halt_threads(heap)
            shrink_stacks(heap)
            if shared:
                resume_threads(heap)
        if _make_room(heap, thread, max(size, aligned(heap, spare) if attempt == 0 else 0)):
            return True
    return False


@routine
def bump_slowly(heap: Heap, serial: int, nbytes: int, flags: int) -> int:
    if nbytes < 0:
        return fail(BAD_SIZE, nbytes, 0)
    address = 0
    thread = lock(heap, serial)
    size = aligned(heap, nbytes)
    if serial != heap.serial:
        fail(IS_CLOSED, 0, 0)
    elif nbytes == 0:
        address = heap.base
    elif (
        nbytes <= heap.largest_request
        and thread.owner != 0
        and (size <= thread.end - thread.top or _grow_stack(heap, thread, size))
    ):
        address = thread.top
        thread.top += size
    else:
        fail_request(heap, nbytes)
        heap.failures += flags & TENTATIVE == 0
    unlock(heap, thread)
    return address


@kernel
def _bump(heap: Heap, serial: int, nbytes: int, flags: int) -> int:
    thread = this_thread(heap)
    if enter(thread, serial):
        top = thread.top
        if likely(below(nbytes - 1, thread.end - top)):
            thread.top = top + aligned(heap, nbytes)
            leave(thread)
            return top
        leave(thread)
    return bump_slowly(heap, serial, nbytes, flags)


@kernel
def bump(heap: Heap, serial: int, nbytes: int, flags: int) -> int:
    """The address of `nbytes` on this thread's stack, or 0 with a failure noted. O(1)."""
    address = _bump(heap, serial, nbytes, flags)
    if flags & ZEROED and address != 0:
        fill_bytes(address, 0, nbytes)
    return address


@kernel
def _push_mark(thread: Thread) -> int:
    """The name of a mark at the top, or 0 if there is no room for one."""
    count = thread.mark_count
    marks = marks_at(thread.marks, thread.mark_room)
    if likely(count != 0):
        last = marks[index(count - 1)]
        if likely((last.top == thread.top) & (last.chunk == thread.chunk)):
            return last.name
    if count == thread.mark_room:
        return 0
    thread.last_mark = thread.last_mark + GENERATION_STEP & GENERATION_MASK
    mark = marks[index(count)]
    mark.name, mark.top, mark.chunk = thread.last_mark | count + 1, thread.top, thread.chunk
    thread.mark_count = count + 1
    return mark.name


@routine
def mark_slowly(heap: Heap, serial: int) -> int:
    name = 0
    thread = lock(heap, serial)
    if serial != heap.serial:
        fail(IS_CLOSED, 0, 0)
    else:
        if thread.mark_room == 0:
            heap.stacks_made += 1
            thread.last_mark = (heap.row_salt - heap.stacks_made) * _SCRAMBLE & GENERATION_MASK
        room = max(16, 2 * thread.mark_room)
        if thread.mark_count == thread.mark_room and thread.owner != 0:
            marks = realloc(thread.marks, room * MARK_BYTES)
            if marks != 0:
                thread.marks, thread.mark_room = marks, room
        name = _push_mark(thread)
        if name == 0:
            fail_request(heap, room * MARK_BYTES)
            fail(SYSTEM, room * MARK_BYTES, heap.size - heap.taken)
    unlock(heap, thread)
    return name


@kernel
def mark(heap: Heap, serial: int) -> int:
    """Name the top of this thread's stack. Returns 0 with a failure noted if it cannot."""
    thread = this_thread(heap)
    if enter(thread, serial):
        name = _push_mark(thread)
        leave(thread)
        if likely(name != 0):
            return name
    return mark_slowly(heap, serial)


@kernel
def _has_mark(thread: Thread, name: int) -> bool:
    position = index(name - 1)
    count = thread.mark_count
    return position < count and marks_at(thread.marks, count)[position].name == name


@kernel
def _unwind(heap: Heap, thread: Thread, name: int) -> None:
    """Go back to a mark. If it lies in a lower chunk, the top chunk stays, empty, for reuse."""
    thread.mark_count = index(name)
    mark = marks_at(thread.marks, thread.mark_count)[index(name - 1)]
    kept = index(thread.chunk)
    if mark.chunk != kept:
        release_chunks(heap, block_at(heap, kept).left, mark.chunk)
        _stand_on(heap, thread, mark.chunk, mark.top)
        shrink_stack(heap, thread)
        settle_chunk(heap, thread)
        block_at(heap, kept).left = thread.chunk
        _move_marks(thread, kept, _chunk_start(heap, kept))
    _stand_on(heap, thread, kept, mark.top)


@routine
def rewind_slowly(heap: Heap, serial: int, name: int) -> int:
    done = 0
    thread = lock(heap, serial)
    if serial != heap.serial:
        fail(IS_CLOSED, 0, 0)
    elif _has_mark(thread, name):
        _unwind(heap, thread, name)
        done = 1
    else:
        fail(BAD_MARK, name, 0)
    unlock(heap, thread)
    return done


@kernel
def rewind(heap: Heap, serial: int, name: int) -> int:
    """Free all that this thread took since a mark. Returns 0 with a failure noted if it cannot."""
    thread = this_thread(heap)
    if enter(thread, serial):
        if likely(_has_mark(thread, name)):
            mark = marks_at(thread.marks, thread.mark_count)[index(name - 1)]
            if likely(mark.chunk == thread.chunk):
                thread.top, thread.mark_count = mark.top, index(name)
                leave(thread)
                return 1
        leave(thread)
    return rewind_slowly(heap, serial, name)


@routine
def empty_stack(heap: Heap, thread: Thread) -> None:
    """Free a whole stack, and forget its marks."""
    release_chunks(heap, thread.chunk, 0)
    thread.chunk = thread.top = thread.end = thread.mark_count = 0
