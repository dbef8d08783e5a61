"""The server's state, and its answer to each request. No sockets are in here."""

from dataclasses import dataclass

from nballoc.allocators.allocator import Allocator
from nballoc.devices.shared import SharedDevice
from nballoc.errors import AllocationError, ServiceError
from nballoc.services.ledger import Ledger
from nballoc.services.protocol import Kind, pack, unpack
from nballoc.system.headroom import Headroom


@dataclass(slots=True)
class _Block:
    handle: int
    offset: int
    nbytes: int
    layout: bytes
    holds: int = 1  # one for each pin, and one while it is in the ledger
    is_published: bool = False


class SharedStore:
    """A client is any number that is never reused."""

    def __init__(self, limit: int | str | None) -> None:
        self._device = SharedDevice()
        self._allocator = Allocator(alignment=64, limit=limit, device=self._device, name="server")
        self._headroom = Headroom()
        self._ledger: Ledger[_Block] = Ledger()
        self._pins: dict[int, dict[int, _Block]] = {}
        self._used_bytes = 0

    @property
    def limit(self) -> int:
        return self._allocator.limit

    def welcome(self, client: int) -> tuple[bytes, int]:
        """The reply to `HELLO`, and the descriptor that goes with it."""
        self._pins[client] = {}
        return pack([self._ledger.origin]), self._device._descriptor

    def has_pins(self, client: int) -> bool:
        return bool(self._pins.get(client))

    def forget(self, client: int) -> None:
        self._let_go(self._ledger.release_owner(client))
        self._let_go(list(self._pins.pop(client, {}).values()))

    def close(self) -> None:
        """Frees no block, so the arrays of clients keep their bytes."""
        self._allocator.close()

    def answer(self, client: int, kind: int, body: bytes) -> bytes:
        """The body of the reply. A request that no client would send is a `ServiceError`."""
        body, layout = (body[:16], body[16:]) if kind == Kind.CREATE else (body, b"")
        pins, ledger = self._pins[client], self._ledger
        match kind, None if len(body) % 8 else unpack(body):
            case Kind.CREATE, (pin, nbytes) if pin not in pins and nbytes >= 0:
                block = pins[pin] = self._allocate(nbytes, layout)
                return pack([block.offset])
            case Kind.PUBLISH, (pin,) if pin in pins and not pins[pin].is_published:
                block = pins[pin]
                block.holds, block.is_published = block.holds + 1, True
                return pack([ledger.add(client, block)._serial])
            case Kind.GET, (pin, serial) if pin not in pins:
                block = pins[pin] = ledger.value(serial)
                block.holds += 1
                return pack([block.offset, block.nbytes]) + block.layout
            case Kind.ACQUIRE, (serial,):
                ledger.acquire(client, serial)
                return body
            case Kind.ADOPT, (serial,):
                ledger.adopt(client, serial)
                return body
            case Kind.DETACH, (serial,):
                ledger.detach(client, serial)
            case Kind.RELEASE, tuple(serials):
                freed, bad = ledger.release(client, serials)
                self._let_go(freed)
                if bad is not None:
                    raise ledger.error_for(bad)
            case Kind.UNPIN, tuple(numbers):  # the pin of a failed request was never set
                self._let_go([pins.pop(pin) for pin in numbers if pin in pins])
            case Kind.LEAVE, ():
                self._let_go(ledger.release_owner(client))
            case Kind.STATS, ():
                return pack([*ledger.counts(), self._used_bytes, self.limit])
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

    def _let_go(self, blocks: list[_Block]) -> None:
        for block in blocks:
            block.holds -= 1
            if not block.holds:
                self._allocator._free_handle(block.handle)
                self._device._uncommit(block.offset, block.nbytes)
                self._used_bytes -= block.nbytes
