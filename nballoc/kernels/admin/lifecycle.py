"""What happens to a heap when a thread ends, the process forks, or the allocator closes."""

from nballoc.compiler.decorators import kernel, routine, routine_for
from nballoc.compiler.language.addresses import address_of
from nballoc.compiler.language.atomics import atomic_load, atomic_store
from nballoc.kernels import tables
from nballoc.kernels.alloc.deallocate import return_block
from nballoc.kernels.alloc.handles import drop_piece
from nballoc.kernels.alloc.thread_cache import flush_cache
from nballoc.kernels.arena.stacks import end_lease, freeze_stacks, settle_chunk, shrink_stack
from nballoc.kernels.heap.directory import STRETCH, drop_leaves
from nballoc.kernels.heap.retention import discard_gaps, limit_free_pages
from nballoc.kernels.heap.rows import drop_own_rows
from nballoc.kernels.heap.sections import decommit_sections
from nballoc.kernels.recording import catch_up, end_segment
from nballoc.kernels.spin_lock import acquire, release
from nballoc.kernels.tables import Heap, Thread, block_at, heap_at, process, thread_at
from nballoc.kernels.threads import SHUT, guest, resume, stop, this_thread
from nballoc.system import free


@routine_for("is_arena")
def _orphan_stack(heap: Heap, thread: Thread) -> None:
    """Arrays on a stack may outlive their thread, so the chunks stay until a scope ends."""
    end_lease(thread)
    shrink_stack(heap, thread)
    settle_chunk(heap, thread)
    bottom = thread.chunk
    if bottom != 0:
        while block_at(heap, bottom).left != 0:
            bottom = block_at(heap, bottom).left
        block_at(heap, bottom).left = heap.threads.orphans
        heap.threads.orphans = thread.chunk
    free(thread.marks)
    thread.chunk = thread.top = thread.end = 0
    thread.marks = thread.mark_count = thread.mark_room = 0


@routine
def detach(heap: Heap, thread: Thread) -> None:
    """With the heap stopped, take back what an attached thread holds."""
    flush_cache(heap, thread, 0)
    drop_own_rows(heap, thread)
    if heap.is_arena:
        _orphan_stack(heap, thread)
    if heap.recording:
        catch_up(heap, False)
        end_segment(thread)
    thread.gate = thread.lock_gate = thread.recording_gate = SHUT
    thread.attached = 0
    heap.threads.count -= 1
    if heap.threads.first == address_of(thread):
        heap.threads.first = thread.next
    else:
        before = thread_at(heap.threads.first)
        while before.next != address_of(thread):
            before = thread_at(before.next)
        before.next = thread.next
    limit_free_pages(heap)


@kernel
def _disown(heap: Heap, thread: Thread) -> None:
    if thread.attached:
        detach(heap, thread)
    thread.owner = thread.busy = 0


@routine
def on_thread_exit(record: int) -> None:
    """Detach the ending thread from every heap, and free its `system.thread_record`."""
    address = atomic_load(process(), "heaps")
    while address != 0:
        heap = heap_at(address)
        if this_thread(heap).owner != 0:
            stop(heap)
            _disown(heap, this_thread(heap))
            resume(heap)
        address = heap.next_heap
    free(record)


@routine
def enlist(heap: Heap) -> None:
    """Add a new heap record to the list of the process, for good."""
    acquire(process().list_lock)
    heap.next_heap = process().heaps
    atomic_store(process(), "heaps", address_of(heap))
    release(process().list_lock)


@routine
def before_fork() -> None:
    """Stop every heap, so that the child inherits none in the middle of a change."""
    acquire(process().list_lock)
    address = process().heaps
    while address != 0:
        stop(heap_at(address))
        address = heap_at(address).next_heap


@routine
def after_fork() -> None:
    address = process().heaps
    while address != 0:
        resume(heap_at(address))
        address = heap_at(address).next_heap
    release(process().list_lock)


@routine
def after_fork_in_child() -> None:
    """Only the forking thread lives on."""
    address = process().heaps
    while address != 0:
        heap = heap_at(address)
        heap.sweeping = heap.retention.extra = 0
        for slot in range(1, tables.THREAD_SLOTS + 1):
            record = address + tables.GUEST_OFFSET + slot * tables.SLOT_BYTES
            while record != 0:
                thread = thread_at(record)
                if thread.owner != 0 and record != address_of(this_thread(heap)):
                    _disown(heap, thread)
                record = thread.collision
        address = heap.next_heap
    after_fork()


@routine
def free_pieces(heap: Heap, last_state: int) -> None:
    """With the heap stopped, free every piece whose state is at most `last_state`."""
    budget, heap.cache_budget = heap.cache_budget, 0
    for row in range(1, heap.row_count):
        state = tables.state_of(block_at(heap, row))
        if tables.PIECE <= state <= last_state and drop_piece(
            heap, tables.handle_of(heap, row), state
        ):
            return_block(heap, guest(heap), row)
    heap.cache_budget = budget
    limit_free_pages(heap)


@routine
def close(heap: Heap, serial: int) -> None:
    """Refuse all further calls, and free all but the arrays."""
    stop(heap)
    if serial == heap.serial:
        freeze_stacks(heap)
        heap.serial = tables.CLOSED
        heap.threads.gates_open = heap.caches.limit = 0
        heap.retention.adaptive = heap.retention.extra = 0
        while heap.threads.first != 0:
            detach(heap, thread_at(heap.threads.first))
        flush_cache(heap, guest(heap), 0)
        free_pieces(heap, tables.WHOLE)
        discard_gaps(heap)
        heap.retention.allowance = 0
    resume(heap)


@routine
def clear(heap: Heap, serial: int) -> int:
    """Free every piece. Returns -1 if the heap is closed."""
    stop(heap)
    is_open = serial == heap.serial
    if is_open:
        free_pieces(heap, tables.VIEWED)
    resume(heap)
    return 0 if is_open else -1


@routine
def is_idle(heap: Heap) -> int:
    """Whether no block is in use and no thread is still at work on the last one."""
    stop(heap)
    idle = heap.allocated == 0 and heap.empties == 0
    resume(heap)
    return idle


@routine
def vacate(heap: Heap) -> int:
    """Give up what an idle heap holds for its device. Returns 0 if some stays committed."""
    stop(heap)
    drop_leaves(heap, 0, heap.size + (STRETCH - 1) * (heap.size != 0))
    is_vacated = decommit_sections(heap, 0, heap.size + tables.SECTION - 1)
    if is_vacated:
        heap.size = 0  # no address is in it any more
    resume(heap)
    return is_vacated
