"""Memory that other processes can map: one anonymous file, behind one descriptor."""

import ctypes
import errno
import fcntl
import mmap
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice

from nballoc._units import round_up
from nballoc.devices import mapping
from nballoc.devices.base import Device, Region
from nballoc.devices.mapping import READ_WRITE, libc

_CHUNK = 2 << 20  # pages are obtained and given back in runs of this size
_RETAINED_CHUNKS = 128
_PUNCH_HOLE = 0x03  # FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE
# Builds of Python for an older glibc, such as conda's, lack `os.memfd_create` and these names.
_SEALABLE = 0x03  # MFD_CLOEXEC | MFD_ALLOW_SEALING
_ADD_SEALS, _GET_SEALS = 1033, 1034  # F_ADD_SEALS, F_GET_SEALS
_FIXED_SIZE = 0x07  # F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW


class SharedDevice(Device):
    """Shared memory without a name, which vanishes with the last process that maps it.

    It has its full size from the start, and costs only the pages in use. Linux only.
    """

    def __init__(self) -> None:
        require_shared_memory()
        super().__init__()
        self._descriptor = -1
        self._users: dict[int, int] = {}  # chunk -> the committed ranges that touch it
        self._idle: dict[int, None] = {}  # chunks with pages and without users, oldest first

    def __repr__(self) -> str:
        return "SharedDevice()"

    def _open(self, limit: int | None, alignment: int) -> Region:
        if limit is None:
            limit = min(mapping.machine_memory(), mapping.fair_share() // 2)
        limit -= limit % alignment
        length = round_up(max(limit, 1), _CHUNK)
        region = Region(
            mapping.reserve(length, alignment),
            limit,
            limit,
            largest_request=mapping.largest_request(),
        )
        try:
            self._descriptor = _checked(libc.memfd_create(b"nballoc", _SEALABLE))
            os.ftruncate(self._descriptor, length)
            fcntl.fcntl(self._descriptor, _ADD_SEALS, _FIXED_SIZE)
            _map(region.address, length, READ_WRITE, mmap.MAP_SHARED, self._descriptor, 0)
        except BaseException:
            self._close(region)
            raise
        return region

    def _close(self, region: Region) -> None:
        mapping.unmap(region.address)
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor, self._users, self._idle = -1, {}, {}

    def _commit(self, offset: int, nbytes: int, spare_memory: Callable[[], int]) -> None:
        """Obtain the pages of a range now, so that no write to it can fault. Raises `OSError`."""
        chunks = _chunks(offset, nbytes)
        missing = [each for each in chunks if each not in self._users and each not in self._idle]
        # Asked for too much, the kernel would sooner kill a process than refuse.
        if missing and len(missing) * _CHUNK > spare_memory():
            raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))
        try:
            for start, length in _runs(missing):
                os.posix_fallocate(self._descriptor, start, length)
        except OSError:
            self._punch(missing)
            raise
        for chunk in chunks:
            self._users[chunk] = self._users.get(chunk, 0) + 1
            self._idle.pop(chunk, None)

    def _uncommit(self, offset: int, nbytes: int) -> None:
        """Undo `_commit`. The most recently used pages stay, for the next range."""
        first, within = divmod(offset, _CHUNK)
        if 0 < nbytes <= _CHUNK - within and self._users[first] > 1:  # most small ranges
            self._users[first] -= 1
            return
        for chunk in reversed(_chunks(offset, nbytes)):  # the front is reused first
            self._users[chunk] -= 1
            if not self._users[chunk]:
                del self._users[chunk]
                self._idle[chunk] = None
        if len(self._idle) > _RETAINED_CHUNKS:
            surplus = sorted(islice(self._idle, len(self._idle) - _RETAINED_CHUNKS))
            for chunk in surplus:
                del self._idle[chunk]
            self._punch(surplus)

    def _punch(self, chunks: list[int]) -> None:
        for start, length in _runs(chunks):
            span = ctypes.c_int64(start), ctypes.c_int64(length)
            libc.fallocate(self._descriptor, _PUNCH_HOLE, *span)


class SharedView:
    """Another process's `SharedDevice`, mapped for reading and, elsewhere, for writing.

    It takes the descriptor over. The addresses are valid for as long as this object lives.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        weakref.finalize(self, os.close, descriptor).atexit = False
        if fcntl.fcntl(descriptor, _GET_SEALS) & _FIXED_SIZE != _FIXED_SIZE:
            raise OSError(errno.EINVAL, "the memory could shrink under its arrays")
        length = self._length = os.fstat(descriptor).st_size
        self.readable = _map_for(self, length, mmap.PROT_READ, descriptor, 0)
        self.writable = _map_for(self, length, READ_WRITE, descriptor, 0)

    def covers(self, offset: int, nbytes: int) -> bool:
        return 0 <= offset <= offset + nbytes <= self._length


class Window:
    """A writable mapping of one range of a `SharedView`, which can be cut off from it."""

    def __init__(self, view: SharedView, offset: int, nbytes: int, owner: object) -> None:
        self._view, self._owner = view, owner
        margin = offset % mmap.PAGESIZE
        self._offset, self._length = offset - margin, nbytes + margin
        self._start = _map_for(self, self._length, READ_WRITE, view._descriptor, self._offset)
        self.address = self._start + margin

    def cut_off(self) -> None:
        """From now on, writes go to private copies of the pages."""
        flags = mmap.MAP_PRIVATE | mapping.NO_RESERVE
        _map(self._start, self._length, READ_WRITE, flags, self._view._descriptor, self._offset)


def require_shared_memory() -> None:
    if not mapping.IS_LINUX:
        raise OSError(errno.ENOTSUP, "nballoc's shared memory needs Linux")


def _checked(result: int) -> int:
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _map(at: int, nbytes: int, protection: int, flags: int, descriptor: int, offset: int) -> int:
    flags |= mapping.FIXED if at else 0
    return _checked(libc.mmap(at, nbytes, protection, flags, descriptor, offset))


def _map_for(owner: object, nbytes: int, protection: int, descriptor: int, offset: int) -> int:
    address = _map(0, nbytes, protection, mmap.MAP_SHARED, descriptor, offset)
    weakref.finalize(owner, libc.munmap, address, nbytes).atexit = False
    return address


def _chunks(offset: int, nbytes: int) -> range:
    return range(offset // _CHUNK, (offset + nbytes - 1) // _CHUNK + 1) if nbytes else range(0)


def _runs(chunks: Iterable[int]) -> Iterator[tuple[int, int]]:
    """The offset and length of each run of consecutive chunks."""
    for _, group in groupby(enumerate(chunks), lambda pair: pair[1] - pair[0]):
        run = [chunk for _, chunk in group]
        yield run[0] * _CHUNK, len(run) * _CHUNK
