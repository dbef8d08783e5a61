"""`Pool`: fast arrays."""

from nballoc.allocators.pieces import PieceAllocator
from nballoc.devices.host import HostDevice
from nballoc.system.mapping import HUGE_PAGE
from nballoc.units import INT64_MAX, parse_bytes

_DEFAULT_RETAIN = 64 << 20
_LARGEST_CACHED = 4 << 20
_LEAST_CACHE, _MOST_CACHE = 256 << 10, 32 << 20  # for each thread
_STAGGER = 9 * 64  # an odd number of cache lines


class Pool(PieceAllocator):
    """A cache of free blocks for each thread, in front of a good-fit heap.

    Args:
        limit: the most that the pool may grow to; by default the machine's memory.
        retain: how many free bytes stay resident. By default 64 MiB, and more for as long as a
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
        self._retain = _DEFAULT_RETAIN if retain is None else parse_bytes(retain, "retain")
        cache = min(max(self._retain // 2, _LEAST_CACHE), _MOST_CACHE)
        super().__init__(
            HostDevice(),
            limit,
            alignment,
            HUGE_PAGE,
            name,
            debug=bool(debug),
            cache_limit=cache,
            allowance=INT64_MAX if debug else max(0, self._retain - cache),  # poison must stay
            adaptive=retain is None,
        )
        largest = min(_LARGEST_CACHED, cache // 4, self._limit // 64)
        self._heap["largest_cached"] = largest if largest >= max(64, self._alignment) else 0
        self._heap["stagger"] = _STAGGER & -self._alignment if limit is None else 0

    @property
    def retain(self) -> int:
        return self._retain
