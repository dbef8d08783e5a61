"""What travels between a service and a worker."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nballoc._extras import import_extra
from nballoc.allocators.arrays import Array
from nballoc.errors import ServiceError
from nballoc.services.layouts import Layout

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
class PackedArray:
    """An array as plain bytes, which pickle sends out of band whatever the dtype."""

    memory: Array
    layout: Layout

    @classmethod
    def of(cls, array: Array) -> Self:
        layout = Layout.of(array)
        flat = np.asarray(array, order=layout.order).reshape(-1, order=layout.order)
        return cls(flat.view(np.uint8) if array.nbytes else np.empty(0, np.uint8), layout)

    def unpack(self) -> Array:
        """An aligned array that cannot be made writable."""
        memory = self.memory
        if memory.ctypes.data % self.layout.dtype.alignment:
            memory = memory.copy()
        if memory.nbytes != self.layout.nbytes:
            raise ServiceError("an array arrived with the wrong number of bytes")
        return self.layout.array_at(memory.ctypes.data, memory, readonly=True)


def lost(home: str) -> ServiceError:
    return ServiceError(
        f"the Dask worker {home} is lost or is not in this cluster, so its data is gone; "
        "handles on other workers are not affected"
    )
