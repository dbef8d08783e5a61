"""The values that services hand out."""

from dataclasses import dataclass
from typing import Any

from nballoc.errors import UnknownHandleError


@dataclass(frozen=True, slots=True)
class Handle:
    """The name of one array in a service. It owns nothing, and is never reused."""

    origin: int
    """A random number that names the store."""
    serial: int
    """Counts from 1 within the store."""
    home: str = ""
    """Where the store is, in a service that has several."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Handle, (self.origin, self.serial, self.home)

    def __repr__(self) -> str:
        return f"<handle {self.origin:x}-{self.serial}{self.home and ' on '}{self.home}>"


@dataclass(frozen=True)
class ServiceStats:
    """The figures of a service at one moment, over all its clients."""

    data_count: int
    """Handles that are valid."""
    reference_count: int
    """References to them, detached ones included."""
    used_bytes: int
    """The bytes of all data, including drafts and released data that an array still pins."""
    limit: int
    """The most bytes that the service's memory may grow to."""


def unknown(handle: object) -> UnknownHandleError:
    return UnknownHandleError(f"{handle!r} is not a handle of this service")
