"""The listeners, and how activities reach them."""

import abc
import atexit
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from nballoc._locks import Mutex
from nballoc.activity.compilations import CompilationWatcher
from nballoc.kernels.tables import PROCESS_TABLE


class ActivityListener(abc.ABC):
    """Subclass it, and pass an instance to `register_listener`."""

    @abc.abstractmethod
    def listen(self, activity: Any) -> None:
        """Take note of an activity. It may run on several threads at once."""

    def flush(self) -> None:  # noqa: B027 (optional)
        """Called once at exit, if the listener is still registered."""


LISTENERS: list[ActivityListener] = []  # never rebound, so that a hot path can test it cheaply
backlogs: list[Callable[[], None]] = []  # each delivers what compiled code has queued

_mutex = Mutex()


def _position(listener: ActivityListener) -> int | None:
    return next((at for at, each in enumerate(LISTENERS) if each is listener), None)


@_mutex
def _add(listener: ActivityListener) -> None:
    if _position(listener) is None:
        if not LISTENERS:
            _watcher.start()
            PROCESS_TABLE["listening"].data[0] = 1
        LISTENERS.append(listener)


@_mutex
def _remove(listener: ActivityListener) -> None:
    if (position := _position(listener)) is not None:
        del LISTENERS[position]
        if not LISTENERS:
            _watcher.stop()
            PROCESS_TABLE["listening"].data[0] = 0


def register_listener(listener: ActivityListener) -> None:
    """Add a listener, unless it is registered already."""
    if isinstance(listener, type) or not callable(getattr(listener, "listen", None)):
        raise TypeError(f"a listener must be an ActivityListener instance, not {listener!r}")
    _add(listener)


def unregister_listener(listener: ActivityListener) -> None:
    """Deliver what is still queued, and then remove a listener if it is registered."""
    _deliver_backlogs()
    _remove(listener)


def _call_all(functions: Iterable[Callable[..., object]], *arguments: object) -> list[Exception]:
    errors = []
    for function in functions:
        try:
            function(*arguments)
        except Exception as error:
            errors.append(error)
    return errors


def _tell_all(activity: Any) -> list[Exception]:
    return _call_all([each.listen for each in LISTENERS.copy()], activity)


def broadcast(activity: Any) -> None:
    """Call every listener in the order of registration, and then raise the first error."""
    if errors := _tell_all(activity):
        raise errors[0]


def announce(activity: Any) -> None:
    """nballoc's own broadcast, in which a listener's error is a warning."""
    for error in _tell_all(activity):
        message = f"a listener failed on {type(activity).__name__}: {error!r}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _deliver_backlogs() -> None:
    for deliver in backlogs:
        deliver()


@atexit.register
def _flush_at_exit() -> None:
    flushes = [getattr(each, "flush", None) for each in LISTENERS.copy()]
    if errors := _call_all(
        filter(None, [_deliver_backlogs, *flushes])
    ):  # only now, since a warning may be raised
        message = f"a listener failed at exit: {', '.join(map(repr, errors))}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)


_watcher = CompilationWatcher(announce)
