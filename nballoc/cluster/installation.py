"""One `install` for all the workers of a process, undone when the last of them leaves."""

from typing import Any

from nballoc._locks import Mutex
from nballoc.hooks import scopes

_mutex = Mutex()
_workers: set[str] = set()
_earlier: Any = None
_ours: Any = None


@_mutex
def join(worker: str, pool: Any) -> None:
    global _earlier, _ours
    if not _workers:
        earlier = scopes._installed
        scopes.install(pool)
        _earlier, _ours = earlier, scopes._installed
    _workers.add(worker)


@_mutex
def leave(worker: str) -> None:
    """The last worker restores the earlier `install`, unless the program has made a newer one."""
    global _earlier, _ours
    _workers.discard(worker)
    if not _workers:
        earlier, ours, _earlier, _ours = _earlier, _ours, None, None
        if scopes._installed is ours:
            scopes._replace_installed(earlier)
