"""`LocalService`: the service of one process."""

from typing import NoReturn

from nballoc.allocators.arrays import Array
from nballoc.allocators.pieces import PieceAllocator
from nballoc.allocators.registry import get_allocator
from nballoc.services.base import Publish, Service
from nballoc.services.layouts import Layout
from nballoc.services.records import Change, Handle, ServiceStats
from nballoc.services.store import Store

_CLIENT = "local"


class LocalService(Service):
    """Keeps data in an `Allocator` or a `Pool` of this process; by default `get_allocator()`."""

    def __init__(self, allocator: PieceAllocator | None = None) -> None:
        chosen = get_allocator() if allocator is None else allocator
        if not isinstance(chosen, PieceAllocator):
            raise TypeError(
                f"allocator must be an Allocator or a Pool, not {type(chosen).__name__}"
            )
        self._store = Store(chosen)

    def _put(self, array: Array) -> Handle:
        return self._store.put(_CLIENT, array)

    def _create(self, layout: Layout) -> tuple[Array, Publish]:
        return self._store.create(_CLIENT, layout)

    def _get(self, handle: Handle) -> Array:
        return self._store.get(handle)

    def _change_reference(self, change: Change, handle: Handle) -> None:
        self._store.change_reference(_CLIENT, change, handle)

    def _unregister(self, handles: list[Handle]) -> None:
        self._store.release(_CLIENT, handles)

    def _stats(self) -> ServiceStats:
        return self._store.stats()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a LocalService cannot be copied or pickled; use `serve` and `connect`")
