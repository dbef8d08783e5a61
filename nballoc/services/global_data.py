"""`GlobalData`: one owned reference to an array in a service."""

import logging
import os
import sys
from collections.abc import Callable, Iterable
from typing import NoReturn, Protocol, Self

from nballoc.errors import ReleasedHandleError
from nballoc.services.records import Change, Handle, as_handle

_logger = logging.getLogger("nballoc")


class _Service(Protocol):
    """What a `GlobalData` needs of its `Service`."""

    def unregister(self, handles: Iterable[Handle]) -> None: ...
    def _change_reference(self, change: Change, handle: Handle) -> None: ...
    def _release_collected(self, handle: Handle) -> None: ...


class GlobalData:
    """Owns one reference, until `release()`, the end of its `with`, or its collection.

    `GlobalData(service, handle)` takes over a reference that `detach()` left with the service,
    and is a `ValueError` if there is none. A forked child's copy owns nothing.
    """

    _service: _Service
    _handle: Handle
    _owner: int  # a process id; popping it from `__dict__` lets exactly one thread give it up

    def __init__(self, service: _Service, handle: Handle) -> None:
        if not hasattr(service, "_change_reference"):
            raise TypeError(
                f"service must be a Service, as from `connect`, not {type(service).__name__}"
            )
        service._change_reference("adopt", as_handle(handle))
        self._service, self._handle, self._owner = service, handle, os.getpid()

    @classmethod
    def _owning(cls, service: _Service, handle: Handle) -> Self:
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
        batches: dict[int, tuple[_Service, list[Handle]]] = {}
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
