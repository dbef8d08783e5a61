"""Requests to workers' stores, over the event loop and connections of a client or a worker."""

import asyncio
import collections
import concurrent.futures
import os
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from distributed import Client
from distributed.core import Status

from nballoc.cluster.messages import PackedArray, Request, lost, to_serialize
from nballoc.cluster.worker_store import local_stores
from nballoc.errors import ServiceError
from nballoc.services.base import warn_unreleased
from nballoc.services.records import Handle, unknown

T = TypeVar("T")
_SECONDS_BETWEEN_CHECKS = 0.25  # that the other end still exists


class Link:
    """Its node, a `Client` or a `Worker`, owns the references that are made through it."""

    def __init__(self, node: Any) -> None:
        self.node = node
        self._process = os.getpid()
        self._is_client = isinstance(node, Client)
        self._loop: asyncio.AbstractEventLoop = node.loop.asyncio_loop
        self._members: set[str] = set()
        self._pending: collections.deque[Handle] = collections.deque()
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def is_open(self) -> bool:
        ended = ("closing", "closed") if self._is_client else (Status.closed, Status.failed)
        return self.node.status not in ended and self._loop.is_running()

    @property
    def is_on_loop(self) -> bool:
        try:
            return asyncio.get_running_loop() is self._loop
        except RuntimeError:
            return False

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` on the node's loop, and block until it is done or the node has closed."""
        try:
            self._require_open()
            if self.is_on_loop:
                raise RuntimeError(
                    "a DaskService cannot wait for another process on Dask's event loop; "
                    "call it from a task or from another thread"
                )
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
        except Exception:
            work.close()
            raise
        try:
            while True:
                with suppress(TimeoutError, concurrent.futures.CancelledError):
                    return future.result(_SECONDS_BETWEEN_CHECKS)
                if future.done() and not future.cancelled():
                    return future.result()
                self._require_open(was_cancelled=future.cancelled())
        finally:
            with suppress(RuntimeError):  # the loop is closed
                future.cancel()
            del future  # or an error's traceback would keep the caller's arrays in a cycle

    async def workers(self, *, running: bool = False) -> list[str]:
        """The workers' addresses; with `running`, only those that are ready for tasks."""
        try:
            scheduler = self.node.scheduler
            addresses = await (scheduler.ncores_running() if running else scheduler.ncores())
        except (OSError, RuntimeError, AttributeError) as error:  # the last two while closing
            raise ServiceError(f"cannot reach the Dask scheduler: {error}") from error
        self._members = self._members.union(addresses) if running else set(addresses)
        return sorted(addresses)

    async def ask(self, home: str, request: Request) -> Any:
        """Send a request, and give up as soon as the scheduler no longer lists the worker."""
        if home not in self._members and home not in await self.workers():
            raise lost(home)
        sending = asyncio.create_task(self._send(home, request))
        try:
            while not (await asyncio.wait([sending], timeout=_SECONDS_BETWEEN_CHECKS))[0]:
                if home not in await self.workers():
                    raise lost(home)
            reply = sending.result()
        finally:
            sending.cancel()
        if isinstance(reply, Exception):
            raise ServiceError(
                f"cannot reach the Dask worker {home}; if it is lost, so is its data, "
                f"but handles on other workers are not affected ({reply})"
            ) from reply
        if reply is None:
            raise ServiceError(f"the Dask worker {home} has not set up nballoc; see its log")
        if reply.error is not None:
            raise reply.error
        return reply.value.unpack() if isinstance(reply.value, PackedArray) else reply.value

    async def release(self, handles: list[Handle]) -> None:
        """Ask each worker once, all at the same time, and then raise the first error."""
        batches: dict[tuple[int, str], list[Handle]] = {}
        for handle in handles:
            batches.setdefault((handle._origin, handle.home), []).append(handle)
        work = map(self._release_batch, batches.values())
        for outcome in await asyncio.gather(*work, return_exceptions=True):
            if outcome is not None:
                raise outcome

    def release_soon(self, handles: list[Handle]) -> None:
        """Takes no lock and never waits. A closed node's references are released without it."""
        if self.is_open:
            self._pending.extend(handles)
            with suppress(RuntimeError):  # the loop is closed
                self._loop.call_soon_threadsafe(self._flush)

    def _flush(self) -> None:
        handles = [self._pending.popleft() for _ in range(len(self._pending))]
        if handles and self.is_open:
            task = self._loop.create_task(self._release_or_warn(handles))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _release_or_warn(self, handles: list[Handle]) -> None:
        try:
            await self.release(handles)
        except Exception as error:
            if self.is_open:
                warn_unreleased("collected data", error)

    async def _release_batch(self, handles: list[Handle]) -> None:
        first = handles[0]
        if not first.home:
            raise unknown(first)
        request = Request("release", (handles,), first._origin)
        if (local := local_stores.get(first._origin)) is not None:
            local.call(self.node.id, request)
        else:
            await self.ask(first.home, request)

    async def _send(self, home: str, request: Request) -> Any:
        """The reply, or the error of the connection."""
        message = {"owner": self.node.id, "request": to_serialize(request)}
        try:
            if self._is_client and self.node.direct_to_workers is False:
                message["op"] = "nballoc_request"
                return await self.node.scheduler.proxy(worker=home, msg=message)
            return await self.node.rpc(home).nballoc_request(**message)
        except Exception as error:  # the scheduler passes a failure on as a plain Exception
            return error

    def _require_open(self, *, was_cancelled: bool = False) -> None:
        if os.getpid() != self._process:
            raise ServiceError("a forked child cannot use its parent's DaskService; make a new one")
        if was_cancelled or not self.is_open:
            kind = "client" if self._is_client else "worker"
            raise ServiceError(f"the Dask {kind} behind this service is closed")
