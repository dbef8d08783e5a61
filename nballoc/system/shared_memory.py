"""Anonymous files that several processes map. Only Linux has the calls for them."""

import errno
import os
import weakref
from mmap import PAGESIZE

from nballoc.system.current import native


def require_shared_memory() -> None:
    if native.REFUSAL:
        raise OSError(native.REFUSAL)
    if not native.HAS_SHARED_MEMORY:
        raise OSError(
            errno.ENOTSUP,
            "`serve`, `connect` and `SharedDevice` need Linux. Use `nballoc.LocalService` "
            "within one process, or Dask and `nballoc.dask.DaskService` across several.",
        )


class SharedView:
    """Another process's `SharedDevice`, mapped for reading and, elsewhere, for writing.

    It takes the descriptor over. The addresses are valid for as long as this object lives.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        weakref.finalize(self, os.close, descriptor).atexit = False
        if not native.has_fixed_size(descriptor):
            raise OSError(errno.EINVAL, "the memory could shrink under its arrays")
        length = self._length = os.fstat(descriptor).st_size
        self.readable = _map_for(self, descriptor, 0, length, writable=False)
        self.writable = _map_for(self, descriptor, 0, length, writable=True)

    def covers(self, offset: int, nbytes: int) -> bool:
        return 0 <= offset <= offset + nbytes <= self._length


class Window:
    """A writable mapping of one range of a `SharedView`, which can be cut off from it."""

    def __init__(self, view: SharedView, offset: int, nbytes: int, owner: object) -> None:
        self._view, self._owner = view, owner
        margin = offset % PAGESIZE
        self._offset, self._length = offset - margin, nbytes + margin
        self._start = _map_for(self, view._descriptor, self._offset, self._length, writable=True)
        self.address = self._start + margin

    def cut_off(self) -> None:
        """From now on, writes go to private copies of the pages."""
        native.map_file_privately(self._start, self._view._descriptor, self._offset, self._length)


def _map_for(owner: object, descriptor: int, offset: int, nbytes: int, *, writable: bool) -> int:
    address = native.map_file(descriptor, offset, nbytes, writable)
    weakref.finalize(owner, native.unmap_file, address, nbytes).atexit = False
    return address
