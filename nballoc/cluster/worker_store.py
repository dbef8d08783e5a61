"""The worker's side of `DaskService`: a store, and the plugins that set it up."""

from contextlib import suppress
from typing import Any

from distributed import SchedulerPlugin, WorkerPlugin
from tornado.ioloop import PeriodicCallback

from nballoc.allocators.registry import get_allocator
from nballoc.cluster.messages import PackedArray, Reply, Request, lost, to_serialize
from nballoc.services.store import Store

NAME = "nballoc-service"
_MEMBERSHIP_CHECK_MILLISECONDS = 2000

local_stores: dict[int, "WorkerStore"] = {}  # of this process, by the origin of their handles


class WorkerStore:
    """Holds one worker's data. It answers on the event loop, so it needs no task thread."""

    def __init__(self, worker: Any) -> None:
        self.worker = worker
        self.home: str = worker.contact_address or worker.address
        self._pool: Any = get_allocator()
        self.store = Store(self._pool, self.home)
        self.owners: set[str] = set()  # the ids of clients and workers that have made requests

    def call(self, owner: str, request: Request) -> Any:
        if request.origin not in (None, self.store.origin):  # an earlier worker at this address
            raise lost(self.home)
        method = getattr(self.store, request.name)
        if request.name in ("get", "stats"):
            return method(*request.arguments)
        self.owners.add(owner)
        return method(owner, *request.arguments)

    def answer(self, owner: str, request: Request) -> Any:
        """The handler of requests from other processes."""
        try:
            if request.name == "put":
                request = Request("put", (request.arguments[0].unpack(),))
            value = self.call(owner, request)
            return to_serialize(Reply(PackedArray.of(value) if request.name == "get" else value))
        except Exception as error:
            return to_serialize(Reply(error=error.with_traceback(None)))

    async def drop_absent_owners(self) -> None:
        if others := list(self.owners - {self.worker.id}):
            with suppress(OSError, RuntimeError):  # the scheduler or this worker is closing
                for owner in await self.worker.scheduler.nballoc_absent(owners=others) or ():
                    self.owners.discard(owner)
                    self.store.drop_owner(owner)

    def close(self) -> None:
        """A worker calls this on each of its extensions as it closes."""
        local_stores.pop(self.store.origin, None)
        self.store = Store(self._pool, self.home)  # frees the data, since the process may go on


class StorePlugin(WorkerPlugin):
    """Gives every worker, present and future, a store for the rest of its life."""

    name = NAME
    idempotent = True

    def setup(self, worker: Any) -> None:
        if NAME not in worker.extensions:
            extension = worker.extensions[NAME] = WorkerStore(worker)
            local_stores[extension.store.origin] = extension
            worker.handlers["nballoc_request"] = extension.answer
            timer = PeriodicCallback(extension.drop_absent_owners, _MEMBERSHIP_CHECK_MILLISECONDS)
            worker.periodic_callbacks[NAME] = timer
            timer.start()


class MembershipPlugin(SchedulerPlugin):
    """Tells workers which owners of references have left the cluster."""

    name = NAME
    idempotent = True

    async def start(self, scheduler: Any) -> None:
        def absent(owners: list[str]) -> list[str]:
            unseen = set(owners).difference(scheduler.clients)
            return list(unseen.difference(each.server_id for each in scheduler.workers.values()))

        scheduler.handlers["nballoc_absent"] = absent
