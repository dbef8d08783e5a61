"""Reference-counted arrays in an allocator of this process, and `LocalService` on top of them."""

import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from nballoc._locks import Mutex
from nballoc.allocators.arrays import Array
from nballoc.allocators.piece_allocator import PieceAllocator
from nballoc.allocators.registry import get_allocator
from nballoc.compiler.assumptions import Assumption, holds
from nballoc.compiler.runtime.numpy_views import view_count
from nballoc.services.base import Publish, Service, warn_unreleased
from nballoc.services.handle_table import HandleTable
from nballoc.services.layouts import Layout
from nballoc.services.records import Change, Handle, ServiceStats, serial_of, serials_of, unknown
from nballoc.units import require_type

T = TypeVar("T")
_CLIENT = "local"


class _Stored(NamedTuple):
    memory: Array  # bytes, which keep their block allocated
    layout: Layout

    def view(self, *, readonly: bool) -> Array:
        return self.layout.array_at(self.memory.ctypes.data, self.memory, readonly=readonly)


class _PerThread(threading.local):
    postponed: list[tuple[Hashable, list[Handle]]] | None = None  # a list only inside a call


class Store:
    """Safe from any thread; `release` is also safe from a finalizer inside another call.

    An owner is any hashable name for a client. `home` is written into every handle.
    """

    def __init__(self, allocator: PieceAllocator, home: str = "") -> None:
        self._allocator = allocator
        self._table: HandleTable[_Stored] = HandleTable(home)
        self.origin = self._table.origin  # of this store's handles
        self._sizes: dict[int, tuple[int, object]] = {}  # of live memory, each with its weakref
        self._mutex, self._thread = Mutex(), _PerThread()

    def put(self, owner: Hashable, array: Array) -> Handle:
        stored = self._allocate(Layout.of(array))
        stored.view(readonly=False)[...] = array
        return self._locked(self._table.add, owner, stored)

    def create(self, owner: Hashable, layout: Layout) -> tuple[Array, Callable[[], Handle]]:
        """A writable array, and the function that publishes it."""
        stored = self._allocate(layout)
        array = stored.view(readonly=False)
        alone = view_count(array)

        def publish() -> Handle:
            base: Any = array.base
            array.flags.writeable = base.flags.writeable = False
            del base
            if view_count(array) > alone or not holds(Assumption.VIEW_COUNT):  # a writable slice
                return self.put(owner, stored.view(readonly=True))
            return self._locked(self._table.add, owner, stored)

        return array, publish

    def get(self, handle: Handle) -> Array:
        return self._locked(self._table.value, serial_of(handle, self.origin)).view(readonly=True)

    def change_reference(self, owner: Hashable, change: Change, handle: Handle) -> None:
        self._locked(getattr(self._table, change), owner, serial_of(handle, self.origin))

    def release(self, owner: Hashable, handles: list[Handle]) -> None:
        """Release a reference for every good handle, and then raise for a bad one."""
        if self._thread.postponed is None:
            self._locked(self._release, owner, handles)
        else:  # a finalizer has interrupted this very thread
            self._thread.postponed.append((owner, handles))

    def drop_owner(self, owner: Hashable) -> None:
        """Drop every reference of a client that is gone."""
        self._locked(self._table.drop_owner, owner)

    def stats(self) -> ServiceStats:
        counts = self._locked(self._table.counts)
        used = sum(nbytes for nbytes, _ in self._sizes.copy().values())
        return ServiceStats(*counts, used, self._allocator.limit)

    def _allocate(self, layout: Layout) -> _Stored:
        memory = self._allocator.empty(layout.nbytes, np.uint8)
        key, sizes = id(memory), self._sizes
        sizes[key] = memory.nbytes, weakref.ref(memory, lambda _: sizes.pop(key, None))
        return _Stored(memory, layout)

    def _release(self, owner: Hashable, handles: list[Handle]) -> None:
        serials, foreign = serials_of(handles, self.origin)
        if (bad := self._table.drop(owner, serials)[1]) is not None:
            raise self._table.error_for(bad)
        if foreign is not None:
            raise unknown(foreign)

    def _locked(self, function: Callable[..., T], *arguments: object) -> T:
        """Not a context manager, since Ctrl-C could leave one of those unfinished."""
        outer = self._thread.postponed
        postponed: list[tuple[Hashable, list[Handle]]] = []
        try:
            self._thread.postponed = postponed
            return self._mutex.run(function, *arguments)
        finally:
            self._thread.postponed = outer
            for owner, handles in postponed:
                try:
                    self.release(owner, handles)
                except KeyError as error:
                    warn_unreleased("collected data", error)


class LocalService(Service):
    """Keeps data in an `Allocator` or a `Pool` of this process; by default `get_allocator()`."""

    def __init__(self, allocator: PieceAllocator | None = None) -> None:
        chosen = get_allocator() if allocator is None else allocator
        require_type(chosen, PieceAllocator, "allocator must be an Allocator or a Pool")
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

    def stats(self) -> ServiceStats:
        return self._store.stats()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a LocalService cannot be copied or pickled; use `serve` and `connect`")
