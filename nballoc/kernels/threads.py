"""Who may touch a heap, and when.

Each thread that uses a heap is attached to it with a record of its own. Between `enter` and
`leave` it may use that record and the blocks it holds. That costs plain stores and no atomic
instruction, because the rare other side pays instead: `stop` shuts every gate, makes each
processor execute a fence, and waits for the threads that are still inside.

The shared tables need `lock`. While only one thread is attached, entering is lock enough,
since a second thread has to `stop` the first in order to attach.
"""

from nballoc import system
from nballoc.compiler.decorators import kernel, routine
from nballoc.compiler.language.addresses import address_of
from nballoc.compiler.language.atomics import atomic_load, atomic_store
from nballoc.compiler.language.intrinsics import likely, unlikely
from nballoc.compiler.language.wrapping import wrapping_mul
from nballoc.kernels import tables
from nballoc.kernels.spin_lock import acquire, is_mine, release
from nballoc.kernels.tables import Heap, Thread, thread_at
from nballoc.kernels.tags import renew_tag
from nballoc.system import calloc, python_thread_state, thread_identity

SHUT = 0  # a gate that matches no serial
_LEAST_SHARE = 256 << 10
_SPREAD = 0x61C88647  # fits an instruction's 32-bit operand
_SLOT_MASK = (tables.THREAD_SLOTS - 1) * tables.SLOT_BYTES


@kernel
def guest(heap: Heap) -> Thread:
    """The record for threads that have none. Its gate is always shut."""
    return thread_at(address_of(heap) + tables.GUEST_OFFSET)


@kernel
def home_slot(heap: Heap) -> Thread:
    offset = (wrapping_mul(thread_identity(), _SPREAD) >> 25) & _SLOT_MASK
    return thread_at(address_of(heap) + tables.GUEST_OFFSET + tables.SLOT_BYTES + offset)


@kernel
def this_thread(heap: Heap) -> Thread:
    """The calling thread's record, or the guest's. Needs no lock."""
    thread = home_slot(heap)
    while unlikely(thread.owner != thread_identity()):
        collision = atomic_load(thread, "collision")
        if collision == 0:
            return guest(heap)
        thread = thread_at(collision)
    return thread


@kernel
def leave(thread: Thread) -> None:
    atomic_store(thread, "busy", 0)


@kernel
def _announce(thread: Thread) -> None:
    atomic_store(thread, "busy", 1)
    system.fence()


@kernel
def enter(thread: Thread, serial: int) -> bool:
    """Whether the gate is open. Either way, `leave` must come before any wait for the lock."""
    _announce(thread)
    return likely(atomic_load(thread, "gate") == serial)


@kernel
def enter_recording(thread: Thread, serial: int) -> bool:
    """`enter` during a recording, when the usual gate is shut."""
    _announce(thread)
    return atomic_load(thread, "recording_gate") == serial


@kernel
def enter_either(thread: Thread, serial: int) -> bool:
    """`enter`, whether or not a recording is on."""
    return enter(thread, serial) or enter_recording(thread, serial)


@kernel
def _set_gates(heap: Heap, gate: int) -> bool:
    """Returns whether any other thread is attached."""
    others, address = False, heap.threads.first
    while address != 0:
        thread = thread_at(address)
        atomic_store(thread, "gate", SHUT if heap.recording else gate)  # fast paths do not record
        atomic_store(thread, "lock_gate", SHUT if heap.crowded else gate)
        atomic_store(thread, "recording_gate", gate if heap.recording else SHUT)
        others |= thread.owner != thread_identity()
        address = thread.next
    return others


@routine
def halt_threads(heap: Heap) -> None:
    """With the lock held, wait until no thread is inside, and keep them all out."""
    if not (_set_gates(heap, SHUT) and heap.threads.gates_open):
        return
    system.barrier()
    attempt, address = 0, heap.threads.first
    while address != 0:
        if atomic_load(thread_at(address), "busy"):
            attempt += 1
            system.pause(attempt)
        else:
            address = thread_at(address).next


@kernel
def set_cache_budget(heap: Heap) -> None:
    """The threads share an eighth of the limit at most, and a sum that grows with the peak."""
    threads = max(heap.threads.count, 1)
    share = max((heap.caches.shared_limit + heap.peak // 16) // threads, _LEAST_SHARE)
    heap.cache_budget = min(heap.caches.limit, share, heap.limit // 8 // threads)


@routine
def resume_threads(heap: Heap) -> None:
    heap.crowded = heap.threads.count != 1
    set_cache_budget(heap)
    if heap.threads.gates_open:
        _set_gates(heap, heap.serial)


@kernel
def stop(heap: Heap) -> None:
    """Take the whole heap, every thread's record included. Costs a system call."""
    acquire(heap.lock)
    halt_threads(heap)


@kernel
def resume(heap: Heap) -> None:
    resume_threads(heap)
    release(heap.lock)


@kernel
def _claim_record(heap: Heap) -> Thread:
    """A record for this thread; the guest's if there is no memory for one."""
    thread = home_slot(heap)
    while thread.owner != 0:
        if thread.collision == 0:
            atomic_store(thread, "collision", calloc(1, tables.THREAD_BYTES))
            if thread.collision == 0:
                return guest(heap)
        thread = thread_at(thread.collision)
    atomic_store(thread, "owner", thread_identity())
    return thread


@kernel
def _attach(heap: Heap, thread: Thread) -> Thread:
    if thread.owner == 0:
        thread = _claim_record(heap)
    if thread.attached:
        return thread
    if not heap.crowded:
        halt_threads(heap)
    system.thread_record()
    thread.attached, thread.is_worker = 1, python_thread_state() == 0
    thread.lost_tags = 0
    renew_tag(heap, thread)
    heap.threads.count += 1
    if thread.owner != 0:
        thread.next, heap.threads.first = heap.threads.first, address_of(thread)
    else:
        heap.threads.count += 1  # guests cannot be told apart, so they are always a crowd
    resume_threads(heap)
    return thread


@routine
def lock_slowly(heap: Heap, thread: Thread, serial: int) -> Thread:
    leave(thread)
    acquire(heap.lock)
    if serial != heap.serial:
        return guest(heap)
    return thread if thread.attached and thread.owner != 0 else _attach(heap, this_thread(heap))


@kernel
def lock(heap: Heap, thread: Thread, serial: int) -> Thread:
    """Take the shared tables, for `this_thread`. Returns its record, which may be new.

    A caller whose `serial` is not the heap's gets the guest.
    """
    _announce(thread)
    is_alone = likely(atomic_load(thread, "lock_gate") == serial)
    return thread if is_alone else lock_slowly(heap, thread, serial)


@kernel
def enter_or_lock(heap: Heap, serial: int) -> Thread:
    """Enter if the gate is open, and lock if not. Ends with `unlock`."""
    thread = this_thread(heap)
    return thread if enter_either(thread, serial) else lock(heap, thread, serial)


@kernel
def unlock(heap: Heap, thread: Thread) -> None:
    if is_mine(heap.lock):
        release(heap.lock)
    else:
        leave(thread)


@kernel
def exclude_others(heap: Heap) -> None:
    """Turn `lock` into `stop`, until `admit_others`."""
    if is_mine(heap.lock):  # if not, there are no others
        halt_threads(heap)


@kernel
def admit_others(heap: Heap) -> None:
    if is_mine(heap.lock):
        resume_threads(heap)
