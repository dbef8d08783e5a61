"""The listeners that come with nballoc."""

import contextlib
import dataclasses
import itertools
import json
import logging
import os
import threading
from typing import Any

from nballoc._files import replacing, require_folder_of
from nballoc.activity import records
from nballoc.activity.bus import ActivityListener
from nballoc.activity.compilations import microseconds_now
from nballoc.units import format_bytes


class LoggingListener(ActivityListener):
    """Logs failures as warnings, and all else as information; by default to logger "nballoc"."""

    def __init__(self, logger: logging.Logger | None = None) -> None:
        self._logger = logging.getLogger("nballoc") if logger is None else logger

    def listen(self, activity: Any) -> None:
        is_failure = isinstance(activity, records.AllocatorActivity) and activity.event == "failure"
        self._logger.log(logging.WARNING if is_failure else logging.INFO, "%s", _sentence(activity))


def _sentence(activity: Any) -> str:
    match activity:
        case records.AllocatorActivity(name, event, nbytes):
            return f"{name}: {event}, {format_bytes(nbytes)}"
        case records.JitCompilationActivity(name, signature, _, microseconds):
            return f"compiled {name}{signature} in {microseconds / 1000:.0f} ms"
        case records.AutoClusteringActivity(clusters, clustered, unclustered):
            return f"{clustered} buffers share {len(clusters)} allocations; {unclustered} do not"
    return repr(activity)


class ChromeTraceListener(ActivityListener):
    """Writes a JSON trace for Perfetto or chrome://tracing, on `flush` and so at exit.

    A compilation spans the time that it took, and any other activity has the time at which it
    was delivered. A forked child leaves the file alone.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = os.path.abspath(path)
        require_folder_of(self._path)
        self._process = os.getpid()
        self._events: list[str] = []  # as JSON
        self._span_ids = itertools.count()

    def listen(self, activity: Any) -> None:
        now, category = microseconds_now(), type(activity).__name__
        event = {"name": category, "cat": category, "ph": "i", "s": "t", "ts": now}
        parts: list[dict[str, Any]] = [{}]
        if isinstance(activity, records.JitCompilationActivity):
            event["name"], parts = activity.name, self._span(activity, now)
        elif isinstance(activity, records.AllocatorActivity):
            event["name"] = f"{activity.allocator_name} {activity.event}"
        place = {"pid": self._process, "tid": threading.get_native_id()}
        self._events += [_as_json(event | part | place, activity) for part in parts]

    def _span(self, activity: records.JitCompilationActivity, now: int) -> list[dict[str, Any]]:
        """Complete events on a thread must nest. Asynchronous ones, in pairs, need not."""
        start, duration = activity._start_us, activity.compile_time_us
        if start is not None:
            return [{"ph": "X", "ts": start, "dur": duration}]
        span = next(self._span_ids)  # the program has made this one, and its start is a guess
        return [{"ph": "b", "id": span, "ts": now - duration}, {"ph": "e", "id": span}]

    def flush(self) -> None:
        if os.getpid() == self._process:
            with replacing(self._path) as file:
                file.write(f'{{"traceEvents": [{", ".join(self._events.copy())}]}}'.encode())


def _as_json(event: dict[str, Any], activity: Any) -> str:
    """An activity that JSON cannot hold is kept as its `repr`, so that it spoils no other."""
    with contextlib.suppress(TypeError, ValueError):
        fields = {each.name: getattr(activity, each.name) for each in dataclasses.fields(activity)}
        return json.dumps(event | {"args": fields}, default=repr, allow_nan=False)
    return json.dumps(event | {"args": {"activity": repr(activity)}})
