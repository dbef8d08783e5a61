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

    def _lend(self, limit: int | None, alignment: int) -> Region:
        token = object()
        if self._claim.setdefault("user", token) is not token:
            raise ValueError(
                "this device already serves an allocator; "
                "close that one and drop its arrays first, or make another device"
            )
        try:
            return self._open(limit, alignment)
        except BaseException:
            self._claim.clear()
            raise

    def _close_region(self, region: Region) -> None:
        self._close(region)
        self._claim.clear()

    @abc.abstractmethod
    def _open(self, limit: int | None, alignment: int) -> Region: ...

    @abc.abstractmethod
    def _close(self, region: Region) -> None: ...
