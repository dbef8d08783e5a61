"""`Service`, the calls that every service offers, and `GlobalData`, a reference to its data."""

import abc
import logging
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np

from nballoc.allocators.arrays import Array, as_dtype
from nballoc.allocators.subclasses import plain_array
from nballoc.errors import ReleasedHandleError
from nballoc.services.layouts import Layout
from nballoc.services.records import Change, Handle, ServiceStats, as_handle, unknown
from nballoc.units import require_type

Publish: TypeAlias = Callable[[], Handle]
_logger = logging.getLogger("nballoc")


class Draft:
    """Data that is being written. Leaving `with` publishes it; an exception discards it."""

    def __init__(self, service: "Service", array: Array, publish: Publish) -> None:
        self._service = service
        self._work: tuple[Array, Publish] | None = array, publish
        self._data: GlobalData | None = None

    @property
    def array(self) -> Array:
        """The array to fill, inside `with`. It starts with unspecified bytes."""
        return self._unfinished()[0]

    @property
    def data(self) -> "GlobalData":
        """The published data, after `with`."""
        if self._data is None:
            raise ValueError("a draft has no data until its `with` block has ended without error")
        return self._data

    def _unfinished(self) -> tuple[Array, Publish]:
        if self._work is None:
            raise ValueError("this draft has ended; read it with `service.get(draft.data.handle)`")
        return self._work

    def __enter__(self) -> Self:
        self._unfinished()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        (array, publish), self._work = self._unfinished(), None
        array.flags.writeable = False
        if kind is None:
            self._data = GlobalData._owning(self._service, publish())

    def __reduce__(self) -> NoReturn:
        raise TypeError("a draft cannot be copied or pickled; return `draft.data.detach()`")


class Service(abc.ABC):
    """Holds immutable arrays, each until its last reference and its last array are gone.

    Every call is safe from any thread. One that takes a handle raises `UnknownHandleError` or
    `ReleasedHandleError` if that is not valid.
    """

    def put(self, array: Any) -> "GlobalData":
        """Store a copy of `array`: in Fortran order if it is, and else in C order."""
        if isinstance(array, GlobalData | Handle):
            raise TypeError(
                f"put takes an array, not a {type(array).__name__}; "
                "for a further reference to stored data, use `acquire(handle)`"
            )
        array = plain_array(array, stacklevel=2)
        as_dtype(array.dtype)
        return GlobalData._owning(self, self._put(array))

    def get(self, handle: Handle) -> Array:
        """The data as a read-only array, which stays valid after the data is released."""
        return self._get(as_handle(handle))

    def acquire(self, handle: Handle) -> "GlobalData":
        """A further reference to the data, owned by this process."""
        self._change_reference("acquire", as_handle(handle))
        return GlobalData._owning(self, handle)

    def create(self, shape: Any, dtype: Any = np.float64, order: str = "C") -> Draft:
        """A context manager: fill its `array` in place, and afterwards take its `data`."""
        return Draft(self, *self._create(Layout.checked(shape, dtype, order)))

    def unregister(self, handles: Iterable[Handle]) -> None:
        """Release one reference per handle, in one request: this client's, or else a detached one.

        A bad handle does not stop the others. The first error is raised at the end.
        """
        handles = list(handles)
        valid = [handle for handle in handles if isinstance(handle, Handle)]
        if valid:
            self._unregister(valid)
        if len(valid) < len(handles):
            raise unknown(next(each for each in handles if not isinstance(each, Handle)))

    @abc.abstractmethod
    def stats(self) -> ServiceStats:
        """What the service holds, for all its clients."""

    @abc.abstractmethod
    def _put(self, array: Array) -> Handle:
        """Store a copy of an array without objects, with one reference for this client."""

    @abc.abstractmethod
    def _get(self, handle: Handle) -> Array:
        """An array that cannot be made writable, and keeps its own bytes alive."""

    @abc.abstractmethod
    def _change_reference(self, change: Change, handle: Handle) -> None:
        """Have the `HandleTable` that holds the data make this change for this client."""

    @abc.abstractmethod
    def _unregister(self, handles: list[Handle]) -> None:
        """Release a reference for every good handle, and then raise for the first bad one."""

    def _create(self, layout: Layout) -> tuple[Array, Publish]:
        """A writable array, and a function that publishes it as `_put` would.

        Dropping both discards the draft. No write after publishing may reach the data.
        This default fills a private array and copies it.
        """
        array = np.empty(*layout)
        return array, lambda: self._put(array)

    def _release_collected(self, handle: Handle) -> None:
        """Release from a finalizer, which may run on any thread, even inside another hook.

        A service that talks to another process only queues the handle here, and reports a later
        failure with `warn_unreleased`.
        """
        self.unregister([handle])


class GlobalData:
    """Owns one reference, until `release()`, the end of its `with`, or its collection.

    `GlobalData(service, handle)` takes over a reference that `detach()` left with the service,
    and is a `ValueError` if there is none. A forked child's copy owns nothing.
    """

    _service: Service
    _handle: Handle
    _owner: int  # a process id; popping it from `__dict__` lets exactly one thread give it up

    def __init__(self, service: Service, handle: Handle) -> None:
        require_type(service, Service, "service must be a Service, as from `connect`")
        service._change_reference("adopt", as_handle(handle))
        self._service, self._handle, self._owner = service, handle, os.getpid()

    @classmethod
    def _owning(cls, service: Service, handle: Handle) -> Self:
        """Wrap a reference that the service has already counted for this client."""
        data = cls.__new__(cls)
        data._service, data._handle, data._owner = service, handle, os.getpid()
        return data

    @property
    def handle(self) -> Handle:
        """The small, picklable name of the data."""
        return self._handle

    def release(self) -> None:
        """Give the reference up. Further calls do nothing."""
        if self._disown(os.getpid()):
            self._service.unregister([self._handle])

    def detach(self) -> Handle:
        """Leave the reference with the service, where it outlives this client."""
        if not self._disown(os.getpid()):
            raise ReleasedHandleError(
                f"this GlobalData no longer owns {self._handle!r}: "
                "it was released or detached, or belongs to the parent process"
            )
        self._service._change_reference("detach", self._handle)
        return self._handle

    @staticmethod
    def release_all(instances: Iterable["GlobalData"]) -> None:
        """Release many, with one request to each service.

        If a service fails, the others are still asked, and then the first error is raised.
        """
        instances, process = list(instances), os.getpid()
        for data in instances:
            if not isinstance(data, GlobalData):
                raise TypeError(
                    f"release_all takes GlobalData, not {type(data).__name__}; "
                    "for handles, use `service.unregister`"
                )
        batches: dict[int, tuple[Service, list[Handle]]] = {}
        for data in instances:
            if data._disown(process):
                _, handles = batches.setdefault(id(data._service), (data._service, []))
                handles.append(data._handle)
        errors = []
        for service, handles in batches.values():
            try:
                service.unregister(handles)
            except Exception as error:
                errors.append(error)
        raise_first(errors)

    def _disown(self, process: int) -> bool:
        return bool(self.__dict__.pop("_owner", None) == process)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing() and self._disown(os.getpid()):
            try:
                self._service._release_collected(self._handle)
            except Exception as error:
                warn_unreleased(self._handle, error)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a GlobalData cannot be copied or pickled; pass its `handle` while you keep it, "
            "or give it away with `detach()`, as a worker must for its result"
        )

    def __repr__(self) -> str:
        is_owned = self.__dict__.get("_owner") == os.getpid()
        return f"<GlobalData {self._handle!r}{'' if is_owned else ', not owned'}>"


def raise_first(errors: list[Exception]) -> None:
    """Empties the list, which would keep the callers' arrays in a cycle with the traceback."""
    try:
        if errors:
            raise errors[0]
    finally:
        errors.clear()


def warn_unreleased(what: object, error: BaseException) -> None:
    """Report a failure that has no caller to raise it to."""
    _logger.warning("could not release %s: %s", str(what), str(error))
