"""Private anonymous memory."""

from contextlib import suppress

from nballoc import system
from nballoc._interrupts import call_into
from nballoc.devices.base import Device, Region
from nballoc.system import mapping
from nballoc.system.mapping import Reservation
from nballoc.units import round_up

_LEFT = 128 << 20
_SPAN_PER_BYTE, _LEAST_SPAN = 256, 16 << 30


class HostDevice(Device):
    """Private memory of this process: reserved at once, and committed as the allocator grows.

    It asks for huge pages unless `NUMPY_MADVISE_HUGEPAGE` is 0.
    """

    def __init__(self) -> None:
        super().__init__()
        self._ranges: list[Reservation] = []  # at most one

    def __repr__(self) -> str:
        return "HostDevice()"

    def _open(self, limit: int | None, alignment: int) -> Region:
        if limit is None:  # low enough under `ulimit -v` that the last step of growth still fits
            spare = mapping.spare_addresses()
            limit = min(
                mapping.machine_memory(), mapping.fair_share(), max(spare - _LEFT, spare // 4)
            )
        limit -= limit % alignment
        return Region(
            self._reserve(limit, alignment),
            limit,
            limit,
            owns_pages=True,
            largest_request=mapping.largest_request(),
            committed=self._ranges[0].committed,
        )

    def _reserve(self, nbytes: int, alignment: int) -> int:
        self._ranges.append(Reservation())
        return self._ranges[0].obtain(nbytes, alignment)

    def _close(self, committed: int) -> None:
        for each in self._ranges:
            each.committed = committed
            each.release()
        self._ranges.clear()


class PoolDevice(HostDevice):
    """Far more addresses than the limit, so that a pool runs out of bytes and never of places."""

    def _open(self, limit: int | None, alignment: int) -> Region:
        span = self.span_for(limit)
        return self.region_for(self._reserve(span, alignment), span, limit, alignment)

    @staticmethod
    def span_for(limit: int | None) -> int:
        if limit is None:
            return mapping.fair_share()
        roomy = min(max(_SPAN_PER_BYTE * limit, _LEAST_SPAN), mapping.fair_share())
        return round_up(max(roomy, 2 * min(limit, mapping.machine_memory())), mapping.HUGE_PAGE)

    @staticmethod
    def region_for(address: int, span: int, limit: int | None, alignment: int) -> Region:
        limit = span if limit is None else limit
        return Region(
            address,
            limit - limit % alignment,
            span - span % alignment,
            owns_pages=True,
            largest_request=mapping.largest_request(),
            is_sparse=True,
        )


_retired: dict[int, Reservation] = {}  # by address


class ArenaDevice(HostDevice):
    """Host memory that is never unmapped, since nothing counts the arrays that point into it.

    A later arena takes the addresses over. Each has room for any likely limit.
    """

    def _reserve(self, nbytes: int, alignment: int) -> int:
        for address, retired in reversed(_retired.copy().items()):
            if retired.nbytes >= nbytes and address % alignment == 0:
                with suppress(KeyError):  # another thread was quicker
                    call_into(self._ranges, _retired.pop, address)
                    return address
        roomy = min(mapping.machine_memory(), mapping.fair_share())
        return super()._reserve(max(nbytes, roomy), alignment)

    def _close(self, committed: int) -> None:
        for each in self._ranges:
            each.committed = max(each.committed, committed)
            if each.committed:
                system.discard(each.address, each.committed)
                _retired[each.address], self._ranges = each, []
        super()._close(0)  # no array has ever pointed into it
