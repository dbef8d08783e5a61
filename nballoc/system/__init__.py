"""Every call of the operating system for memory and threads, and every test of the platform.

`current.py` picks this system's file. Kernels call the functions that are named here, and Python
reserves addresses in `mapping.py`.
"""

from nballoc.system import forks as forks, threads
from nballoc.system.current import family, native as native

commit, decommit, discard = native.commit, native.decommit, native.discard
advise_huge_pages = native.advise_huge_pages
resident_bytes, is_resident = native.resident_bytes, native.is_resident
calloc, realloc, free = family.calloc, family.realloc, family.free
writable_parts = native.writable_parts

thread_identity, thread_record = native.thread_identity, threads.thread_record
python_thread_state, holds_gil = threads.python_thread_state, threads.holds_gil
order_accesses = threads.order_accesses
fence, barrier, enable_barrier = native.fence, native.barrier, native.enable_barrier
clock, ticks, pause, sleep = family.clock, threads.ticks, threads.pause, threads.sleep
start_thread, at_thread_exit = family.start_thread, threads.at_thread_exit

replace_exit_status, require_support = family.replace_exit_status, threads.require_support
