"""What is done once in each process, before its first allocator is made."""

import gc

from nballoc import system
from nballoc._interrupts import deferring_ctrl_c
from nballoc.allocators import lingering
from nballoc.compiler.assumptions import Assumption, require
from nballoc.compiler.building.linking import link
from nballoc.compiler.extending.locks import compiler_lock
from nballoc.kernels.admin import lifecycle, statistics
from nballoc.kernels.heap.rows import discard_spare_rows
from nballoc.kernels.tables import PROCESS_TABLE
from nballoc.system import forks

_is_prepared = False


def prepare_process() -> None:
    global _is_prepared
    if not _is_prepared:
        system.require_support()
        require(Assumption.MEMINFO)
        # A finalizer must never compile.
        link(lifecycle.close, lifecycle.is_idle, lifecycle.vacate, system.decommit)
        link(discard_spare_rows, system.discard)
        system.order_accesses.call()
        link(statistics.count_blocks)  # wanted most when there is no memory left to compile it
        fork_handlers = lifecycle.before_fork, lifecycle.after_fork, lifecycle.after_fork_in_child
        with deferring_ctrl_c(), compiler_lock:  # a second set of fork handlers would deadlock
            if not _is_prepared:
                system.at_thread_exit(lifecycle.on_thread_exit.link())
                PROCESS_TABLE["has_barrier"] = system.enable_barrier()
                forks.guard_kernels(*fork_handlers)
                gc.callbacks.append(lingering.reap_after_collection)
                _is_prepared = True
