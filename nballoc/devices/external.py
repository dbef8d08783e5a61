"""Memory that someone else owns."""

import math
import re
from typing import Any

import numpy as np

from nballoc.devices.base import Device, Region
from nballoc.units import format_bytes, round_up

_FIELD_NAME = re.compile(":[^:]*:")  # in the format of a buffer
_HOLDS_OBJECTS = "ExternalDevice cannot manage an array of Python objects"


class ExternalDevice(Device):
    """A writable, contiguous buffer, or an object with `__cuda_array_interface__`.

    It never grows. Offsets count from its first aligned address. The device keeps `obj` alive
    for as long as an allocator or one of its arrays uses it.
    """

    def __init__(self, obj: Any) -> None:
        super().__init__()
        self._owner = obj
        self._export: np.ndarray[Any, Any] | None = None
        self._stream: int | None = None
        interface = getattr(obj, "__cuda_array_interface__", None)
        if interface is None:
            self._nbytes = _host_bytes(obj).nbytes
        else:
            self._address, self._nbytes = _cuda_extent(interface)
            self._stream = interface.get("stream")
            self.kind, self.index = "cuda", _cuda_index(obj)

    def __repr__(self) -> str:
        return f"<ExternalDevice {self.kind}:{self.index}, {format_bytes(self._nbytes)}>"

    def _open(self, limit: int | None, alignment: int) -> Region:
        if self.kind == "cpu":
            self._export = _host_bytes(self._owner)  # stops the owner from resizing or closing
            self._address, self._nbytes = self._export.ctypes.data, self._export.nbytes
        start = round_up(self._address, alignment)
        size = max(0, self._address + self._nbytes - start)
        size = size if limit is None else min(size, limit)
        size -= size % alignment
        return Region(start, size, size, size, has_bytes=self.kind == "cpu")

    def _close(self, committed: int) -> None:
        self._export = None


def _host_bytes(obj: Any) -> np.ndarray[Any, Any]:
    if not isinstance(obj, np.ndarray):
        obj = _array_over(obj)
    if obj.dtype.hasobject:
        raise TypeError(_HOLDS_OBJECTS)
    _require_usable(obj.flags.writeable, obj.flags.forc)
    return np.asarray(obj).reshape(-1, order="A").view(np.uint8)


def _array_over(obj: Any) -> np.ndarray[Any, Any]:
    """As bytes if it can, since NumPy cannot read every format, such as ctypes' pointers."""
    try:
        buffer = memoryview(obj)
    except TypeError:
        raise TypeError(
            "ExternalDevice needs a writable buffer or an object with "
            f"__cuda_array_interface__, not {type(obj).__name__}"
        ) from None
    if "O" in _FIELD_NAME.sub("", buffer.format):
        raise TypeError(_HOLDS_OBJECTS)
    return np.frombuffer(buffer, np.uint8) if buffer.c_contiguous else np.asarray(buffer)


def _cuda_extent(interface: dict[str, Any]) -> tuple[int, int]:
    address, is_readonly = interface["data"]
    shape, itemsize = interface["shape"], np.dtype(interface["typestr"]).itemsize
    is_contiguous, expected = interface.get("mask") is None, itemsize
    if interface.get("strides") is not None:
        for stride, extent in sorted(zip(interface["strides"], shape, strict=True)):
            is_contiguous &= extent <= 1 or stride == expected
            expected *= extent
    _require_usable(not is_readonly, is_contiguous)
    return int(address), int(math.prod(shape)) * itemsize


def _cuda_index(obj: Any) -> int:
    if hasattr(obj, "__dlpack_device__"):
        return int(obj.__dlpack_device__()[1])
    return int(getattr(getattr(obj, "device", None), "id", 0))


def _require_usable(is_writable: bool, is_contiguous: bool) -> None:
    if not is_writable:
        raise ValueError("ExternalDevice needs writable memory, and this buffer is read-only")
    if not is_contiguous:
        raise ValueError("ExternalDevice needs contiguous memory, and this buffer has holes")
