"""The values that services hand out, and the checks of a handle."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from nballoc.errors import UnknownHandleError

Change: TypeAlias = Literal["acquire", "detach", "adopt"]  # each is a method of `HandleTable`


@dataclass(frozen=True, slots=True)
class Handle:
    """The name of one array in a service. It owns nothing, and is never reused."""

    _origin: int  # a random number that names the store
    _serial: int  # counts from 1 within the store
    home: str = ""
    """Where the store is, in a service that has several."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Handle, (self._origin, self._serial, self.home)

    def __repr__(self) -> str:
        return f"<handle {self._origin:x}-{self._serial}{self.home and ' on '}{self.home}>"


@dataclass(frozen=True)
class ServiceStats:
    """The figures of a service at one moment, over all its clients."""

    data_count: int
    """Handles that are valid."""
    reference_count: int
    """References to them, detached ones included."""
    used_bytes: int
    """The bytes of all data, including drafts and released data that an array still uses."""
    limit: int
    """The most bytes that the service's memory may grow to."""


def as_handle(value: object) -> Handle:
    if not isinstance(value, Handle):
        raise unknown(value)
    return value


def serial_of(handle: Handle, origin: int) -> int:
    if handle._origin != origin:
        raise unknown(handle)
    return handle._serial


def serials_of(handles: list[Handle], origin: int) -> tuple[list[int], Handle | None]:
    """The serials of one store's handles, and the first handle that is not its own."""
    serials = [handle._serial for handle in handles if handle._origin == origin]
    if len(serials) == len(handles):
        return serials, None
    return serials, next(handle for handle in handles if handle._origin != origin)


def unknown(value: object) -> UnknownHandleError:
    if isinstance(value, Handle):
        return UnknownHandleError(f"{value!r} is not a handle of this service")
    return UnknownHandleError(
        f"expected a handle, not {type(value).__name__}; "
        "a GlobalData, as from `put` or `draft.data`, has one as its `handle`"
    )
