"""`profile`: count the arrays and the objects that a block makes, by line."""

import collections
import ctypes
import dataclasses
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from nballoc._files import replacing
from nballoc._interrupts import undoing
from nballoc.compiler.runtime.numpy_handler import has_foreign_handler
from nballoc.hooks.blocks import preparing, switching
from nballoc.profiling import counters, places, report_html, report_text, watching
from nballoc.profiling.records import ProfileLine, Reading
from nballoc.profiling.report import QUESTIONS, Question, Report, build_report, summary_of
from nballoc.profiling.verdicts import Verdicts

_running: set["Profile"] = set()
_FIGURES = ("count", "nbytes", "peak_bytes", "live_bytes", "objects")
_ROWS, _ROWS_OF_A_PAGE = 10, 50  # for each question


class Profile:
    """What `profile` gives. Print it, or show it in a notebook. It can be read in the block too."""

    def __init__(self) -> None:
        self._counters = (ctypes.c_int64 * (counters.COUNTERS.itemsize // 8))()
        self._address = ctypes.addressof(self._counters)
        self._final: Reading | None = None
        self._unwatched: tuple[str, ...] = ()  # what may have allocated without being counted
        self._verdicts = Verdicts()

    @property
    def lines(self) -> tuple[ProfileLine, ...]:
        """Those with the most arrays come first, and then those with the most objects."""
        return self._read().lines

    @property
    def count(self) -> int:
        return sum(line.count for line in self.lines)

    @property
    def nbytes(self) -> int:
        return sum(line.nbytes for line in self.lines)

    @property
    def peak_bytes(self) -> int:
        """The most that the arrays made inside the block held at once."""
        return sum(line.peak_bytes for line in self.lines)

    @property
    def live_bytes(self) -> int:
        """Made inside the block, and still alive at its end."""
        return sum(line.live_bytes for line in self.lines)

    @property
    def objects(self) -> int:
        """The lists, sets, dicts, strings, jitclass and structref instances of compiled code."""
        return sum(line.objects for line in self.lines)

    def to_json(self, path: str | os.PathLike[str]) -> None:
        totals = {name: getattr(self, name) for name in _FIGURES}
        lines = list(map(dataclasses.asdict, self.lines))
        with replacing(path) as file:
            file.write(
                json.dumps(
                    totals | {"unwatched": self._unwatched, "lines": lines}, indent=1
                ).encode()
            )

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write the report as a page that needs no other file."""
        with replacing(path) as file:
            file.write(report_html.page(self._report(_ROWS_OF_A_PAGE)).encode())

    def __str__(self) -> str:
        return report_text.render(self._report())

    def __repr__(self) -> str:
        """Only the totals, because debuggers call this, and the whole report may compile."""
        return f"<Profile: {summary_of(self.lines)}>"

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return report_html.card(self._report())

    def _report(self, rows: int = _ROWS, questions: Sequence[Question] = QUESTIONS) -> Report:
        return build_report(self._read(), self._unwatched, self._verdicts, questions, rows)

    def _read(self) -> Reading:
        if self._final is not None:
            return self._final
        totals: dict[tuple[str, int, str, bool], list[int]] = collections.defaultdict(
            lambda: [0] * len(_FIGURES)
        )
        origins, callers = collections.defaultdict(list), set()
        for number, (*figures, _) in self._accounts():
            place = places.place_of(number)
            key = *place[:3], number % 3 != places.PYTHON
            totals[key] = [sum(pair) for pair in zip(totals[key], figures, strict=True)]
            if place.origin:
                origins[key].append(place.origin)
            elif number % 3 == places.UNMARKED:
                callers.add(key)
        lines = {key: ProfileLine(*key, *figures) for key, figures in totals.items()}
        ordered = sorted(
            lines.values(),
            key=lambda each: (-each.count, -each.nbytes, -each.objects, each.filename, each.line),
        )
        by_line = {lines[key]: each for key, each in origins.items()}
        return Reading(tuple(ordered), by_line, {lines[key] for key in callers})

    def _accounts(self) -> Iterator[tuple[int, Any]]:
        """Without an array, which would be counted."""
        words, number = counters.ACCOUNT.itemsize // 8, 0
        while True:
            room, copy = number, (ctypes.c_int64 * (words * number))()
            number = counters.copy_accounts(self._address, ctypes.addressof(copy), room)
            if number <= room:
                accounts = (copy[words * at : words * (at + 1)] for at in range(number))
                return ((at, account) for at, account in enumerate(accounts) if any(account))

    def _note_foreign_handler(self) -> None:
        what = "NumPy's arrays, because another library has set its allocation handler"
        if has_foreign_handler() and what not in self._unwatched:
            self._unwatched += (what,)

    def _begin(self) -> None:
        self._unwatched = preparing.run(watching.prepare)
        self._note_foreign_handler()
        self._start_counting()

    @switching
    def _start_counting(self) -> None:
        is_first = not _running
        _running.add(self)
        if is_first:
            watching.begin()
        counters.start(self._address)

    @switching
    def _end(self) -> None:
        if self not in _running:
            return
        counters.stop(self._address)
        self._note_foreign_handler()
        if self._counters[-1]:
            self._unwatched += ("some allocations, because there was no memory left to count them",)
        self._final = self._read()
        counters.discard(self._address)
        if _running == {self}:
            watching.end()
            places.forget_frames()
        _running.discard(self)


@contextmanager
def profile() -> Iterator[Profile]:
    """Count the arrays that NumPy and compiled code make during this block, on every thread.

    Counts and bytes are exact. Each belongs to the innermost line outside NumPy, Numba and
    nballoc, inside compiled functions too. Profiles nest, and work inside `use`.

    The lists, sets, dicts, strings and instances that compiled code makes are counted apart, as
    `objects`.
    """
    result = Profile()
    with undoing(result._end):
        result._begin()
        yield result
