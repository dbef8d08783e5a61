"""What travels between a service and a worker."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nballoc._extras import import_extra
from nballoc.allocators.arrays import Array, Shape, order_of, raw_bytes
from nballoc.errors import ServiceError

to_serialize = import_extra("distributed.protocol", extra="dask").to_serialize


@dataclass(frozen=True)
class Request:
    """A call of the `Store` method `name`. With an `origin`, only that store may answer."""

    name: str
    arguments: tuple[Any, ...] = ()
    origin: int | None = None


@dataclass(frozen=True)
class Reply:
    value: Any = None
    error: Exception | None = None


@dataclass(frozen=True)
class Parcel:
    """An array as plain bytes, which pickle sends out of band whatever the dtype."""

    memory: Array
    shape: Shape
    dtype: np.dtype[Any]
    order: Any

    @classmethod
    def of(cls, array: Array) -> Self:
        order: Any = order_of(array)
        flat = np.asarray(array, order=order).reshape(-1, order=order)
        memory = flat.view(np.uint8) if array.nbytes else np.empty(0, np.uint8)
        return cls(memory, array.shape, array.dtype, order)

    def open(self) -> Array:
        """An aligned array that cannot be made writable."""
        memory = self.memory
        if memory.ctypes.data % self.dtype.alignment:
            memory = memory.copy()
        raw = raw_bytes(memory.ctypes.data, memory.nbytes, memory, readonly=True)
        return np.ndarray(self.shape, self.dtype, raw, 0, None, self.order)


def lost(home: str) -> ServiceError:
    return ServiceError(
        f"the Dask worker {home} is lost or is not in this cluster, so its data is gone; "
        "handles on other workers are not affected"
    )
