"""An arena's three calls: bump, mark and rewind.

The fast paths do not even `enter`. They work on a copy of the top and of the last mark, which
the thread holds on lease. A path writes first and then checks that the lease still holds;
`freeze_stacks` ends the lease first, and reads after a barrier. So either the write is seen, or
the call is done again on the slow path. During a recording only `mark` has a lease; the other
two enter, and work on the same copy. In debug mode there is no lease at all.

The marks form a stack, and a mark's name holds its position there. That tells a stale or
foreign mark in O(1).
"""

from nballoc import system
from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.language.addresses import fill_bytes
from nballoc.compiler.language.atomics import atomic_load, atomic_store
from nballoc.compiler.language.intrinsics import SCRAMBLE, below, index, likely
from nballoc.compiler.language.wrapping import wrapping_add, wrapping_mul, wrapping_sub
from nballoc.kernels import threads
from nballoc.kernels.alloc.allocate import TENTATIVE, ZEROED
from nballoc.kernels.arena.stacks import end_lease, grow_stack, poison_above_mark, unwind
from nballoc.kernels.failures import BAD_MARK, BAD_SIZE, IS_CLOSED, SYSTEM, fail
from nballoc.kernels.heap.shortage import fail_request
from nballoc.kernels.recording import record_stack
from nballoc.kernels.tables import MARK_BYTES, Heap, Thread, aligned, marks_at
from nballoc.kernels.threads import home_slot, lock, this_thread, unlock
from nballoc.system import realloc, thread_identity

_STEP, _COUNTER_MASK = 2**32, 2**63 - 2**32  # a name is counter << 32 | position + 1
POSITION_MASK = _STEP - 1
_NO_NAME = -(2**63)  # names are positive


@kernel
def _lease_for(serial: int) -> int:
    return thread_identity() ^ wrapping_mul(serial, SCRAMBLE)


@kernel
def _holds_lease(thread: Thread, serial: int) -> bool:
    return likely(atomic_load(thread, "lease") == _lease_for(serial))


@kernel
def _move_top(thread: Thread, serial: int, top: int) -> bool:
    atomic_store(thread, "live_top", top)
    system.fence()
    return _holds_lease(thread, serial)


@kernel
def _renew_lease(heap: Heap, thread: Thread) -> None:
    if not heap.threads.gates_open or thread.owner == 0 or thread.chunk == 0:
        return
    thread.live_top, thread.live_end, thread.is_leased = thread.top, thread.end, 1
    lease = _lease_for(heap.serial)
    thread.live_mark, thread.live_mark_top = lease | _NO_NAME, 0
    if thread.mark_count != 0:
        last = marks_at(thread.marks, thread.mark_count)[thread.mark_count - 1]
        if last.chunk == thread.chunk:
            thread.live_mark, thread.live_mark_top = last.name, last.top
    thread.lease, thread.mark_lease = 0 if heap.recording else lease, lease


@routine
def _bump_locked(heap: Heap, serial: int, nbytes: int, flags: int) -> int:
    address, size = 0, aligned(heap, nbytes)
    thread = lock(heap, this_thread(heap), serial)
    if serial != heap.serial or nbytes < 0:
        fail(BAD_SIZE if nbytes < 0 else IS_CLOSED, nbytes, 0)
    else:
        end_lease(thread)
        if nbytes == 0:
            address = heap.base
        elif (
            nbytes <= heap.largest_request
            and thread.owner != 0
            and (size <= thread.end - thread.top or grow_stack(heap, thread, size))
        ):
            address = thread.top
            thread.top += size
        else:
            fail_request(heap, nbytes, flags & TENTATIVE)
        if address != 0 and heap.recording:
            record_stack(heap, thread, nbytes)
        _renew_lease(heap, thread)
    unlock(heap, thread)
    return address


@kernel
def _has_room(thread: Thread, nbytes: int) -> bool:
    return likely(below(wrapping_sub(nbytes, 1), thread.live_end - thread.live_top))


@routine
def _bump_slowly(heap: Heap, serial: int, nbytes: int, flags: int) -> int:
    """Without the lock if it can: in a recording, or for a thread whose home slot is taken."""
    thread = this_thread(heap)
    if threads.enter_either(thread, serial) and thread.is_leased and _has_room(thread, nbytes):
        top = thread.live_top
        thread.live_top = top + aligned(heap, nbytes)
        if heap.recording:
            record_stack(heap, thread, nbytes)
        threads.leave(thread)
        return top
    return _bump_locked(heap, serial, nbytes, flags)


@kernel
def _bump(heap: Heap, serial: int, nbytes: int, flags: int) -> int:
    thread = home_slot(heap)
    if _holds_lease(thread, serial):
        top = thread.live_top
        if _has_room(thread, nbytes) and _move_top(thread, serial, top + aligned(heap, nbytes)):
            return top
    return _bump_slowly(heap, serial, nbytes, flags)


@kernel
def bump(heap: Heap, serial: int, nbytes: int, flags: int) -> int:
    """The address of `nbytes` on this thread's stack, or 0 with a failure noted. O(1)."""
    address = _bump(heap, serial, nbytes, flags)
    if (flags & ZEROED) and address != 0:
        fill_bytes(address, 0, nbytes)
    return address


@kernel
def _push_mark(heap: Heap, thread: Thread) -> int:
    """The name of a mark at the top, or 0 if there is no memory for one."""
    count = thread.mark_count
    if count != 0:
        last = marks_at(thread.marks, count)[count - 1]
        if last.top == thread.top and last.chunk == thread.chunk:
            return last.name
    if count == thread.mark_room:
        room = max(16, 2 * count)
        marks = realloc(thread.marks, room * MARK_BYTES) if thread.owner != 0 else 0
        if marks == 0:
            return fail(SYSTEM, room * MARK_BYTES, 0)
        if count == 0:
            salt = wrapping_mul(heap.rows.salt ^ thread.owner, SCRAMBLE)
            thread.last_mark = wrapping_add(thread.last_mark, salt)
        thread.marks, thread.mark_room = marks, room
    thread.last_mark = wrapping_add(thread.last_mark, _STEP) & _COUNTER_MASK
    thread.mark_count = count + 1
    mark = marks_at(thread.marks, count + 1)[count]
    mark.name, mark.top, mark.chunk = thread.last_mark | (count + 1), thread.top, thread.chunk
    return mark.name


@routine
def _mark_slowly(heap: Heap, serial: int) -> int:
    thread = threads.enter_or_lock(heap, serial)
    if serial != heap.serial:
        name = fail(IS_CLOSED, 0, 0)
    else:
        end_lease(thread)
        name = _push_mark(heap, thread)
        _renew_lease(heap, thread)
    unlock(heap, thread)
    return name


@kernel
def mark(heap: Heap, serial: int) -> int:
    """Name the top of this thread's stack. Returns 0 with a failure noted if it cannot."""
    thread = home_slot(heap)
    is_leased = likely(atomic_load(thread, "mark_lease") == _lease_for(serial))
    if is_leased and likely(thread.live_top == thread.live_mark_top):
        return thread.live_mark
    return _mark_slowly(heap, serial)


@kernel
def _find_mark(thread: Thread, name: int) -> int:
    """The chunk that a mark lies in, or -1 if it is not on this thread's stack."""
    position, count = index(wrapping_sub(name, 1)), thread.mark_count
    if position < count and marks_at(thread.marks, count)[position].name == name:
        return marks_at(thread.marks, count)[position].chunk
    return -1


@routine
def _rewind_to_any(heap: Heap, serial: int, name: int) -> int:
    done = 0
    thread = threads.enter_or_lock(heap, serial)
    if serial == heap.serial and _find_mark(thread, name) != thread.chunk:
        unlock(heap, thread)
        thread = lock(heap, thread, serial)  # chunks will go back to the heap
    if serial != heap.serial:
        fail(IS_CLOSED, 0, 0)
    elif _find_mark(thread, name) < 0:
        fail(BAD_MARK, name, 0)
    else:
        end_lease(thread)
        thread.mark_count, done = index(name), 1
        if heap.recording:
            record_stack(heap, thread, -1)
        if heap.debug:
            poison_above_mark(heap, thread)
        if _find_mark(thread, name) == thread.chunk:
            thread.top = marks_at(thread.marks, thread.mark_count)[index(name - 1)].top
        else:
            unwind(heap, thread)
        _renew_lease(heap, thread)
    unlock(heap, thread)
    return done


@routine
def _rewind_slowly(heap: Heap, serial: int, name: int) -> int:
    thread = this_thread(heap)
    if (
        threads.enter_recording(thread, serial)
        and thread.is_leased
        and likely(name == thread.live_mark)
    ):
        thread.live_top = thread.live_mark_top
        record_stack(heap, thread, -1)
        threads.leave(thread)
        return 1
    return _rewind_to_any(heap, serial, name)


@kernel
def rewind(heap: Heap, serial: int, name: int) -> int:
    """Free all that this thread took since a mark. Returns 0 with a failure noted if it cannot."""
    thread = home_slot(heap)
    is_last = _holds_lease(thread, serial) and likely(name == thread.live_mark)
    if is_last and _move_top(thread, serial, thread.live_mark_top):
        return 1
    return _rewind_slowly(heap, serial, name)
