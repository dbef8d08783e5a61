"""Anonymous files that several processes map. Linux only."""

import ctypes
import errno
import fcntl
import mmap
import os
import sys
import weakref

from nballoc.system import native
from nballoc.system.posix import FIXED, READ_WRITE, libc

_PUNCH_HOLE = 0x03  # FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE
# Builds of Python for an older glibc, such as conda's, lack `os.memfd_create` and these names.
_SEALABLE = 0x03  # MFD_CLOEXEC | MFD_ALLOW_SEALING
_ADD_SEALS, _GET_SEALS = 1033, 1034  # F_ADD_SEALS, F_GET_SEALS
_FIXED_SIZE = 0x07  # F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW


def map_new_file(address: int, nbytes: int) -> int:
    """Put a new file of a fixed size at reserved addresses. Returns its descriptor."""
    descriptor = _checked(libc.memfd_create(b"nballoc", _SEALABLE))
    try:
        os.ftruncate(descriptor, nbytes)
        fcntl.fcntl(descriptor, _ADD_SEALS, _FIXED_SIZE)
        flags = mmap.MAP_SHARED | native.NO_REPLACE
        if (
            mapped := _checked(libc.mmap(address, nbytes, READ_WRITE, flags, descriptor, 0))
        ) != address:
            libc.munmap(mapped, nbytes)
            raise OSError(errno.EEXIST, "something else is mapped at the reserved addresses")
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def obtain_pages(descriptor: int, offset: int, nbytes: int) -> None:
    os.posix_fallocate(descriptor, offset, nbytes)


def return_pages(descriptor: int, offset: int, nbytes: int) -> None:
    libc.fallocate(descriptor, _PUNCH_HOLE, ctypes.c_int64(offset), ctypes.c_int64(nbytes))


class SharedView:
    """Another process's `SharedDevice`, mapped for reading and, elsewhere, for writing.

    It takes the descriptor over. The addresses are valid for as long as this object lives.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        weakref.finalize(self, os.close, descriptor).atexit = False
        if (fcntl.fcntl(descriptor, _GET_SEALS) & _FIXED_SIZE) != _FIXED_SIZE:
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
        flags = mmap.MAP_PRIVATE | native.NO_RESERVE
        _map(self._start, self._length, READ_WRITE, flags, self._view._descriptor, self._offset)


def require_shared_memory() -> None:
    if sys.platform != "linux":
        raise OSError(errno.ENOTSUP, "nballoc's shared memory needs Linux")


def _checked(result: int) -> int:
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _map(at: int, nbytes: int, protection: int, flags: int, descriptor: int, offset: int) -> int:
    flags |= FIXED if at else 0
    return _checked(libc.mmap(at, nbytes, protection, flags, descriptor, offset))


def _map_for(owner: object, nbytes: int, protection: int, descriptor: int, offset: int) -> int:
    address = _map(0, nbytes, protection, mmap.MAP_SHARED, descriptor, offset)
    weakref.finalize(owner, libc.munmap, address, nbytes).atexit = False
    return address
