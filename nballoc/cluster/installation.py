"""One `install` for all the workers of a process, undone when the last of them leaves."""

import threading
from typing import Any

from nballoc.hooks import scopes

_lock = threading.Lock()
_workers: set[str] = set()
_earlier: Any = None
_ours: Any = None


def join(worker: str, pool: Any) -> None:
    global _earlier, _ours
    with _lock:
        if not _workers:
            earlier = scopes._installed
            scopes.install(pool)
            _earlier, _ours = earlier, scopes._installed
        _workers.add(worker)


def leave(worker: str) -> None:
    """The last worker restores the earlier `install`, unless the program has made a newer one."""
    global _earlier, _ours
    with _lock:
        _workers.discard(worker)
        if not _workers:
            earlier, ours, _earlier, _ours = _earlier, _ours, None, None
            if scopes._installed is ours:
                scopes._replace_installed(earlier)
