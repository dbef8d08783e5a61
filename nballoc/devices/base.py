"""What an allocator needs from a device."""

import abc
from typing import NamedTuple

from nballoc.units import INT64_MAX


class Region(NamedTuple):
    """The addresses that a device lends to one allocator."""

    address: int
    limit: int  # the most bytes in blocks
    span: int  # the length of the range
    size: int = 0  # usable from the start
    owns_pages: bool = False  # the allocator commits pages, and may give them back
    has_bytes: bool = True  # this process can read them
    largest_request: int = INT64_MAX
    is_sparse: bool = False  # the holes between blocks are decommitted
    committed: int = 0  # the bytes at the start that are committed


class Device(abc.ABC):
    """One contiguous range of addresses. It serves one allocator at a time."""

    kind = "cpu"
    index = 0

    def __init__(self) -> None:
        self._claim: dict[str, object] = {}

    def _lend(self, user: object, limit: int | None, alignment: int) -> Region:
        """However this ends, the user must call `_take_back`."""
        if self._claim.setdefault("user", user) is not user:
            raise ValueError(
                "this device already serves an allocator; "
                "close that one and drop its arrays first, or make another device"
            )
        return self._open(limit, alignment)

    def _take_back(self, user: object, committed: int) -> None:
        """`committed` counts the bytes at the start of the region. A second call is harmless."""
        if self._claim.get("user") is user:
            self._close(committed)
            self._claim.clear()

    @abc.abstractmethod
    def _open(self, limit: int | None, alignment: int) -> Region: ...

    @abc.abstractmethod
    def _close(self, committed: int) -> None:
        """Undo as much as `_open` has done and no earlier call has undone."""
