"""The storage of closed allocators, which lingers for as long as one of their arrays lives.

All here runs in finalizers and on any thread, so nothing waits for a lock.
"""

import itertools
from contextlib import suppress
from typing import Any

_FEW = 8

_all: dict[Any, None] = {}  # also those of open allocators
_pools: dict[Any, None] = {}  # those that were looked at longest ago come first
_others: dict[Any, None] = {}
_reusable: dict[Any, None] = {}  # the pools whose heap a new pool may take over, oldest first


def enrol(storage: Any) -> None:
    _all[storage] = None


def forget(storage: Any) -> None:
    _all.pop(storage, None)


def add(storage: Any) -> None:
    (_pools if storage.is_pool else _others)[storage] = None


def offer_for_reuse(storage: Any) -> None:
    _reusable[storage] = None


def remove(storage: Any) -> None:
    for group in (_pools, _others, _reusable):
        group.pop(storage, None)


def reusable() -> list[Any]:
    """A few heaps to take over, once so many pools linger that each must not keep its own."""
    return _first_few(reversed(_reusable)) if len(_pools) > _FEW else []


def _first_few(storages: Any) -> list[Any]:
    with suppress(RuntimeError):  # a finalizer or another thread has changed the dictionary
        return list(itertools.islice(storages, _FEW))
    return []


def reap_some() -> None:
    """Like `reap`, but the pools take turns, since a program can leave thousands behind."""
    for storage in [*_others.copy(), *_first_few(_pools)]:
        storage.let_go()


def reap() -> None:
    """Unmap the allocators whose last array has died, and finish what Ctrl-C has cut short."""
    for storage in _all.copy():
        if storage in _pools or storage in _others or storage.owner() is None:
            storage.let_go()


def move_to_back(storage: Any) -> None:
    if _pools.pop(storage, False) is None:
        _pools[storage] = None


def reap_after_collection(phase: str, info: dict[str, int]) -> None:
    if phase == "stop" and info["generation"] == 2:
        reap()
