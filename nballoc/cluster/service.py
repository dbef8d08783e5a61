"""`DaskService`: data in the pools of a cluster's workers."""

import asyncio
import itertools
from contextlib import suppress
from dataclasses import astuple
from typing import Any

from distributed import Client, get_client, get_worker

from nballoc.allocators.arrays import Array
from nballoc.cluster import worker_store
from nballoc.cluster.link import Link
from nballoc.cluster.messages import PackedArray, Request
from nballoc.cluster.worker_store import NAME, WorkerStore, local_stores
from nballoc.errors import ServiceError
from nballoc.services.base import Publish, Service
from nballoc.services.layouts import Layout
from nballoc.services.records import Change, Handle, ServiceStats, unknown
from nballoc.units import require_type


class DaskService(Service):
    """Keeps data in the workers' pools. Pass it to tasks, where it works as it does here.

    In a task, `put` and `create` store on that task's worker; elsewhere, on each worker in
    turn. `get` makes no copy on the worker that holds the data, whose address is `handle.home`.
    Calls on the handles of a lost worker raise `ServiceError`.
    """

    _bound: Link | None = None  # a copy finds its worker on first use: the scheduler has none
    _turns = itertools.count()

    def __init__(self, client: Client) -> None:
        require_type(client, Client, "client must be a distributed.Client")
        if client.status != "running":
            raise ServiceError(f"the Dask client is not running, but {client.status}")
        if client.asynchronous:
            raise TypeError("a DaskService needs a blocking Client, not an asynchronous one")
        client.register_plugin(worker_store.MembershipPlugin())
        client.register_plugin(worker_store.StorePlugin())
        self._bound, self._turns = Link(client), itertools.count()

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (type(self),)

    @property
    def _link(self) -> Link:
        if self._bound is None:
            self._bound = Link(_nearest_node())
        return self._bound

    def _put(self, array: Array) -> Handle:
        if (local := self._own_store()) is not None:
            return local.call(self._link.node.id, Request("put", (array,)))
        return self._link.wait(self._place(Request("put", (PackedArray.of(array),))))

    def _create(self, layout: Layout) -> tuple[Array, Publish]:
        if (local := self._own_store()) is not None:
            return local.call(self._link.node.id, Request("create", (layout,)))
        return super()._create(layout)

    def _get(self, handle: Handle) -> Array:
        return self._ask_home(handle, "get", handle)

    def _change_reference(self, change: Change, handle: Handle) -> None:
        self._ask_home(handle, "change_reference", change, handle)

    def _unregister(self, handles: list[Handle]) -> None:
        link, origins = self._link, {handle._origin for handle in handles}
        if len(origins) == 1 and (local := local_stores.get(origins.pop())) is not None:
            local.call(link.node.id, Request("release", (handles,)))
        elif link.is_on_loop:
            link.release_soon(handles)
        else:
            link.wait(link.release(handles))

    def _release_collected(self, handle: Handle) -> None:
        self._link.release_soon([handle])

    def stats(self) -> ServiceStats:
        figures = map(astuple, self._link.wait(self._stats_of_workers()))
        return ServiceStats(*map(sum, zip((0, 0, 0, 0), *figures, strict=True)))

    def _ask_home(self, handle: Handle, name: str, *arguments: object) -> Any:
        if not handle.home:
            raise unknown(handle)
        link, request = self._link, Request(name, arguments, handle._origin)
        if (local := local_stores.get(handle._origin)) is not None:
            return local.call(link.node.id, request)
        return link.wait(link.ask(handle.home, request))

    def _own_store(self) -> WorkerStore | None:
        """The store of the worker that is calling, if that is in this service's cluster."""
        node = self._link.node
        with suppress(ValueError):
            worker = get_worker()
            if node.scheduler and worker.scheduler.address == node.scheduler.address:
                node = worker
        return None if isinstance(node, Client) else node.extensions.get(NAME)

    async def _place(self, request: Request) -> Handle:
        """Store on the next worker that can be reached; a starting or paused one only at need."""
        homes = await self._link.workers(running=True) or await self._link.workers()
        if not homes:
            raise ServiceError("the Dask cluster has no worker to hold the data")
        first = next(self._turns) % len(homes)
        *preferred, last = homes[first:] + homes[:first]
        for home in preferred:
            with suppress(ServiceError):
                return await self._link.ask(home, request)
        return await self._link.ask(last, request)

    async def _stats_of_workers(self) -> list[ServiceStats]:
        async def ask(home: str) -> ServiceStats:
            with suppress(ServiceError):  # a lost worker holds nothing
                return await self._link.ask(home, Request("stats"))
            return ServiceStats(0, 0, 0, 0)

        return await asyncio.gather(*map(ask, await self._link.workers()))


def _nearest_node() -> Any:
    """This task's worker, or else a worker of this process, or else the default client."""
    with suppress(ValueError):
        return get_worker()
    for local in local_stores.copy().values():
        return local.worker
    with suppress(ValueError):
        return get_client()
    raise ServiceError("a copy of a DaskService works only in a task, or beside a Dask client")
