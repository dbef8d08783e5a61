"""Who holds references to what. It knows nothing of arrays, threads or transports."""

import secrets
from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

from nballoc.errors import ReleasedHandleError
from nballoc.services.records import Handle, unknown

T = TypeVar("T")
_DETACHED = object()  # the owner of references that belong to no client


class HandleTable(Generic[T]):
    """Values by serial number. An owner is any hashable name for a client.

    totals[serial] == sum(held[serial] for held in holdings.values()) > 0
    """

    def __init__(self, home: str = "") -> None:
        self.origin = secrets.randbits(63)
        self._home = home
        self._last_serial = 0
        self._values: dict[int, T] = {}
        self._totals: dict[int, int] = {}
        self._holdings: dict[Hashable, dict[int, int]] = {}

    def counts(self) -> tuple[int, int]:
        """How many values there are, and how many references."""
        return len(self._totals), sum(self._totals.values())

    def add(self, owner: Hashable, value: T) -> Handle:
        serial = self._last_serial = self._last_serial + 1
        self._values[serial], self._totals[serial] = value, 1
        self._increment(owner, serial)
        return Handle(self.origin, serial, self._home)

    def value(self, serial: int) -> T:
        if serial not in self._values:
            raise self.error_for(serial)
        return self._values[serial]

    def acquire(self, owner: Hashable, serial: int) -> None:
        """Count one more reference for the owner."""
        self.value(serial)
        self._totals[serial] += 1
        self._increment(owner, serial)

    def detach(self, owner: Hashable, serial: int) -> None:
        """Turn one of the owner's references into a detached one."""
        if not self._decrement(owner, serial):
            raise self.error_for(serial)
        self._increment(_DETACHED, serial)

    def adopt(self, owner: Hashable, serial: int) -> None:
        """Turn a detached reference into one of the owner's."""
        self.value(serial)
        if not self._decrement(_DETACHED, serial):
            raise ValueError(
                "this handle has no detached reference to take over: `detach()` leaves one, "
                "for one taker. For a further reference, use `service.acquire(handle)`"
            )
        self._increment(owner, serial)

    def drop(self, owner: Hashable, serials: Iterable[int]) -> tuple[list[T], int | None]:
        """Drop one reference per serial: the owner's, or else a detached one.

        Returns the values that lost their last reference, and the first serial that had none.
        """
        freed, first_bad, totals = [], None, self._totals
        for serial in serials:
            if not (self._decrement(owner, serial) or self._decrement(_DETACHED, serial)):
                first_bad = serial if first_bad is None else first_bad
            elif totals[serial] > 1:
                totals[serial] -= 1
            else:
                del totals[serial]
                freed.append(self._values.pop(serial))
        return freed, first_bad

    def drop_owner(self, owner: Hashable) -> list[T]:
        """Drop all of an owner's references. Returns the values that lost their last."""
        held = self._holdings.get(owner, {})
        freed, _ = self.drop(owner, [each for each, n in held.items() for _ in range(n)])
        self._holdings.pop(owner, None)
        return freed

    def error_for(self, serial: int) -> KeyError:
        """Why a reference is missing."""
        handle = Handle(self.origin, serial, self._home)
        if not 0 < serial <= self._last_serial:
            return unknown(handle)
        if serial in self._values:
            return ReleasedHandleError(f"this client holds no reference to {handle!r}")
        return ReleasedHandleError(
            f"{handle!r} has been released. A handle keeps nothing alive: "
            "keep the GlobalData, or pass on the result of its `detach()`"
        )

    def _increment(self, owner: Hashable, serial: int) -> None:
        held = self._holdings.setdefault(owner, {})
        held[serial] = held.get(serial, 0) + 1

    def _decrement(self, owner: Hashable, serial: int) -> bool:
        held = self._holdings.get(owner)
        if held is None or serial not in held:
            return False
        if held[serial] > 1:
            held[serial] -= 1
        else:
            del held[serial]
        return True
