"""Private anonymous memory."""

from nballoc import system
from nballoc.devices.base import Device, Region
from nballoc.kernels.tables import PAGE
from nballoc.system import mapping
from nballoc.units import round_up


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
        address = self._reserve(limit, alignment)
        return Region(address, limit, owns_pages=True, largest_request=mapping.largest_request())

    def _reserve(self, nbytes: int, alignment: int) -> int:
        return mapping.reserve(nbytes, alignment)

    def _close(self, region: Region) -> None:
        mapping.unmap(region.address)


_retired: dict[tuple[int, int], list[int]] = {}


class ArenaDevice(HostDevice):
    """Host memory that is never unmapped, since nothing counts the arrays that point into it.

    A later arena of about the same limit takes the addresses over.
    """

    def _reserve(self, nbytes: int, alignment: int) -> int:
        coarse = max(mapping.HUGE_PAGE, 1 << max(nbytes.bit_length() - 3, 0))
        self._shape = round_up(nbytes, coarse), max(alignment, mapping.HUGE_PAGE)
        try:
            return _retired[self._shape].pop()
        except LookupError:
            return mapping.reserve(*self._shape)

    def _close(self, region: Region) -> None:
        system.discard(region.address, round_up(region.limit, PAGE))
        _retired.setdefault(self._shape, []).append(region.address)
