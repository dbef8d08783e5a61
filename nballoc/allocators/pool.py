"""`Pool`: fast arrays."""

from nballoc.allocators.piece_allocator import PieceAllocator
from nballoc.devices.host import PoolDevice
from nballoc.errors import AllocationError
from nballoc.kernels.tables import SECTION
from nballoc.system import mapping
from nballoc.units import INT64_MAX, parse_bytes

# By default the free bytes stay well within the 32 MiB that a pool may add to a program's peak.
_DEFAULT_IDLE, _DEFAULT_CACHES = 8 << 20, 16 << 20
_EXTRA_UNDER_ULIMIT = 32 << 20  # retained pages count there, and `malloc` cannot reclaim them
_LARGEST_CACHED = 4 << 20
_LEAST_CACHE, _MOST_CACHE = 256 << 10, 32 << 20  # for each thread
_STAGGER = 9 * 64  # an odd number of cache lines


class Pool(PieceAllocator):
    """A cache of free blocks for each thread, in front of a good-fit heap.

    Args:
        limit: the most bytes that may be live at once; by default whatever the system grants.
        retain: how many free bytes stay resident. By default 24 MiB, and more for as long as a
            loop keeps coming back for more.
        alignment: a power of two, which holds for every absolute address.
        debug: poison freed memory, check the padding at `free`, and list leaks at `close`.
        name: shown in messages and reports.

    Byte counts may be text such as "256 MiB".
    """

    def __init__(
        self,
        *,
        limit: int | str | None = None,
        retain: int | str | None = None,
        alignment: int | str = 64,
        debug: bool = False,
        name: str | None = None,
    ) -> None:
        if retain is None:
            self._retain = _DEFAULT_IDLE + _DEFAULT_CACHES
            cache, all_caches, idle = _MOST_CACHE, _DEFAULT_CACHES, _DEFAULT_IDLE
        else:
            self._retain = parse_bytes(retain, "retain")
            cache = min(max(self._retain // 2, _LEAST_CACHE), _MOST_CACHE)
            all_caches, idle = INT64_MAX // 2, max(0, self._retain - cache)
        settings = {
            "debug": bool(debug),
            "caches.limit": cache,
            "caches.shared_limit": all_caches,
            "retention.allowance": INT64_MAX if debug else idle,  # poison must stay
            "retention.most_extra": _EXTRA_UNDER_ULIMIT if mapping.has_ulimit() else INT64_MAX,
            "retention.adaptive": retain is None and not debug,
        }
        super().__init__(PoolDevice(), limit, alignment, SECTION, name, settings)
        largest = min(_LARGEST_CACHED, cache // 4, self._limit // 64)
        self._heap["largest_cached"] = largest if largest >= max(64, self._alignment) else 0
        self._heap["caches.stagger"] = _STAGGER & -self._alignment if limit is None else 0

    @property
    def retain(self) -> int:
        return self._retain

    def _limit_text(self) -> str:
        return super()._limit_text() if self._is_capped else "none"

    def _figures(self, error: AllocationError) -> str:
        return f"limit {self._limit_text()}"

    def _how_to_defragment(self) -> str:
        return "Free some arrays or pieces, or use a second pool"
