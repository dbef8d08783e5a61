"""Private anonymous memory."""

from contextlib import suppress

from nballoc import system
from nballoc.devices.base import Device, Region
from nballoc.system import mapping
from nballoc.units import round_up

_LEFT = 128 << 20
_SPAN_PER_BYTE, _LEAST_SPAN = 256, 16 << 30


class HostDevice(Device):
    """Private memory of this process: reserved at once, and committed as the allocator grows.

    It asks for huge pages unless `NUMPY_MADVISE_HUGEPAGE` is 0.
    """

    def __repr__(self) -> str:
        return "HostDevice()"

    def _open(self, limit: int | None, alignment: int) -> Region:
        if limit is None:  # low enough under `ulimit -v` that the last step of growth still fits
            spare = mapping.spare_addresses()
            limit = min(
                mapping.machine_memory(), mapping.fair_share(), max(spare - _LEFT, spare // 4)
            )
        limit -= limit % alignment
        return self._reserve(limit, alignment)._replace(
            limit=limit, span=limit, owns_pages=True, largest_request=mapping.largest_request()
        )

    def _reserve(self, nbytes: int, alignment: int) -> Region:
        return Region(mapping.reserve(nbytes, alignment), nbytes, nbytes)

    def _close(self, region: Region) -> None:
        mapping.release(region.address, region.committed)


class PoolDevice(HostDevice):
    """Far more addresses than the limit, so that a pool runs out of bytes and never of places."""

    def _open(self, limit: int | None, alignment: int) -> Region:
        span = self.span_for(limit)
        return self.region_for(mapping.reserve(span, alignment), span, limit, alignment)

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


_retired: list[Region] = []


class ArenaDevice(HostDevice):
    """Host memory that is never unmapped, since nothing counts the arrays that point into it.

    A later arena takes the addresses over. Each has room for any likely limit.
    """

    def _reserve(self, nbytes: int, alignment: int) -> Region:
        for region in _retired[::-1]:
            if region.span >= nbytes and region.address % alignment == 0:
                with suppress(ValueError):  # another thread was quicker
                    _retired.remove(region)
                    self._span = region.span
                    return region
        self._span = max(nbytes, min(mapping.machine_memory(), mapping.fair_share()))
        return super()._reserve(self._span, alignment)

    def _close(self, region: Region) -> None:
        system.discard(region.address, region.committed)
        _retired.append(region._replace(span=self._span))
