"""Private anonymous memory."""

from contextlib import suppress

from nballoc import system
from nballoc.devices.base import Device, Region
from nballoc.system import mapping


class HostDevice(Device):
    """Private memory of this process: reserved at once, and committed as the allocator grows.

    It asks for huge pages unless `NUMPY_MADVISE_HUGEPAGE` is 0.
    """

    def __repr__(self) -> str:
        return "HostDevice()"

    def _open(self, limit: int | None, alignment: int) -> Region:
        if limit is None:
            limit = min(mapping.machine_memory(), mapping.fair_share())
        limit -= limit % alignment
        return self._reserve(limit, alignment)._replace(
            limit=limit, span=limit, owns_pages=True, largest_request=mapping.largest_request()
        )

    def _reserve(self, nbytes: int, alignment: int) -> Region:
        return Region(mapping.reserve(nbytes, alignment), nbytes, nbytes)

    def _close(self, region: Region) -> None:
        mapping.release(region.address, region.committed)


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
