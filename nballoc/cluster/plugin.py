"""`PoolPlugin`: a pool for the tasks of each worker.

All the workers of a process share one `install`, which is undone when the last of them leaves.
"""

from typing import Any

from distributed import WorkerPlugin
from tornado.ioloop import PeriodicCallback

from nballoc._locks import Mutex
from nballoc.allocators.registry import get_allocator
from nballoc.hooks import scopes

_IDLE_MILLISECONDS = 1000
_mutex = Mutex()
_workers: dict[str, list["PoolPlugin"]] = {}  # one worker may have several, under other names
_TIMER = "nballoc-pool"
_earlier: Any = None
_ours: Any = None


class PoolPlugin(WorkerPlugin):
    """Serve the arrays of every task from the worker's pool, and trim that when it is idle.

    Register it with `client.register_plugin(PoolPlugin())`. The pool is what `get_allocator()`
    gives on the worker. Removing the plugin, whose name is "nballoc-pool", restores whatever
    served the worker before, unless the worker has a second one under another name.
    """

    name = "nballoc-pool"

    def setup(self, worker: Any) -> None:
        pool = get_allocator()
        _join(worker.id, self, pool)
        if _TIMER not in worker.periodic_callbacks:
            trimmer = _IdleTrimmer(worker.state, pool)
            timer = PeriodicCallback(trimmer.look, _IDLE_MILLISECONDS)
            worker.periodic_callbacks[_TIMER] = timer
            timer.start()

    def teardown(self, worker: Any) -> None:
        _leave(worker.id, self)
        if worker.id not in _workers and _TIMER in worker.periodic_callbacks:
            worker.periodic_callbacks.pop(_TIMER).stop()


class _IdleTrimmer:
    """Trims a pool that has changed, if no task has run since the last look."""

    def __init__(self, state: Any, pool: Any) -> None:
        self._state, self._pool = state, pool
        self._transitions = state.transition_counter
        self._trimmed: tuple[int, int] | None = None

    def look(self) -> None:
        earlier, self._transitions = self._transitions, self._state.transition_counter
        is_idle = earlier == self._transitions and not self._state.all_running_tasks
        if is_idle and not self._pool.closed and self._usage() != self._trimmed:
            self._pool.trim()
            self._trimmed = self._usage()

    def _usage(self) -> tuple[int, int]:
        return int(self._pool._heap["pages.dirty"]), self._pool.available


@_mutex
def _join(worker: str, plugin: PoolPlugin, pool: Any) -> None:
    global _earlier, _ours
    if not _workers:
        earlier = scopes.installation
        scopes.install(pool, optimize=bool(earlier and earlier.optimize))
        _earlier, _ours = earlier, scopes.installation
    _workers.setdefault(worker, []).append(plugin)


@_mutex
def _leave(worker: str, plugin: PoolPlugin) -> None:
    """The last worker restores the earlier `install`, unless the program has made a newer one."""
    global _earlier, _ours
    if plugin not in _workers.get(worker, ()):  # its setup has failed
        return
    _workers[worker].remove(plugin)
    if not _workers[worker]:
        del _workers[worker]
    if not _workers:
        earlier, ours, _earlier, _ours = _earlier, _ours, None, None
        if scopes.installation is ours:
            scopes.replace_installation(earlier)
