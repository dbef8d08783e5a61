"""The server's state, and its answer to each request. No sockets are in here."""

from collections.abc import Hashable
from dataclasses import dataclass

from nballoc.allocators.allocator import Allocator
from nballoc.devices.shared import SharedDevice
from nballoc.errors import AllocationError, ServiceError
from nballoc.services.handle_table import HandleTable
from nballoc.services.protocol import Kind, pack, unpack
from nballoc.system.headroom import Headroom


@dataclass(slots=True)
class _Block:
    handle: int
    offset: int
    nbytes: int
    layout: bytes
    refcount: int = 1  # one for each export, and one while it is in the handle table
    is_published: bool = False


class SharedStore:
    """A client is any hashable name for one connection."""

    def __init__(self, limit: int | str | None) -> None:
        self._device = SharedDevice()
        self._allocator = Allocator(alignment=64, limit=limit, device=self._device, name="server")
        self.limit = self._allocator.limit
        self._headroom = Headroom()
        self._table: HandleTable[_Block] = HandleTable()
        self._exports: dict[Hashable, dict[int, _Block]] = {}
        self._used_bytes = 0

    def connect(self, client: Hashable) -> tuple[bytes, int]:
        """The reply to `HELLO`, and the descriptor that goes with it."""
        self._exports[client] = {}
        return pack([self._table.origin]), self._device._descriptor

    def has_exports(self, client: Hashable) -> bool:
        return bool(self._exports.get(client))

    def disconnect(self, client: Hashable) -> None:
        self._decrement(self._table.drop_owner(client))
        self._decrement(list(self._exports.pop(client, {}).values()))

    def close(self) -> None:
        """Frees no block, so the arrays of clients keep their bytes."""
        self._allocator.close()

    def answer(self, client: Hashable, kind: int, body: bytes) -> bytes:
        """The body of the reply. A request that no client would send is a `ServiceError`."""
        body, layout = (body[:16], body[16:]) if kind == Kind.CREATE else (body, b"")
        exports, table = self._exports[client], self._table
        match kind, None if len(body) % 8 else unpack(body):
            case Kind.CREATE, (export, nbytes) if export not in exports and nbytes >= 0:
                block = exports[export] = self._allocate(nbytes, layout)
                return pack([block.offset])
            case Kind.PUBLISH, (export,) if export in exports and not exports[export].is_published:
                block = exports[export]
                block.refcount, block.is_published = block.refcount + 1, True
                return pack([table.add(client, block)._serial])
            case Kind.GET, (export, serial) if export not in exports:
                block = exports[export] = table.value(serial)
                block.refcount += 1
                return pack([block.offset, block.nbytes]) + block.layout
            case Kind.ACQUIRE, (serial,):
                table.acquire(client, serial)
                return body
            case Kind.ADOPT, (serial,):
                table.adopt(client, serial)
                return body
            case Kind.DETACH, (serial,):
                table.detach(client, serial)
            case Kind.RELEASE, tuple(serials):
                freed, bad = table.drop(client, serials)
                self._decrement(freed)
                if bad is not None:
                    raise table.error_for(bad)
            case Kind.UNEXPORT, tuple(numbers):  # the export of a failed request was never set
                self._decrement([exports.pop(export) for export in numbers if export in exports])
            case Kind.LEAVE, ():
                self._decrement(table.drop_owner(client))
            case Kind.STATS, ():
                return pack([*table.counts(), self._used_bytes, self.limit])
            case _:
                raise ServiceError("the request is malformed")
        return b""

    def _allocate(self, nbytes: int, layout: bytes) -> _Block:
        piece = self._allocator.alloc(nbytes)
        block = _Block(piece.handle, piece.offset, nbytes, layout)
        try:
            self._device._commit(block.offset, nbytes, self._headroom.measure)
        except OSError:
            self._allocator.free(piece)
            gap = self._allocator.stats().largest_gap
            available = self._allocator.available
            raise AllocationError(nbytes, available, gap, self.limit, "system") from None
        self._used_bytes += nbytes
        return block

    def _decrement(self, blocks: list[_Block]) -> None:
        for block in blocks:
            block.refcount -= 1
            if not block.refcount:
                self._allocator._free_handle(block.handle)
                self._device._uncommit(block.offset, block.nbytes)
                self._used_bytes -= block.nbytes
