"""What a report says. `report_text` and `report_html` only lay it out.

All of its text is printable, so no control character of a name or a source line gets further.
"""

import linecache
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from nballoc.display.style import counted, printable
from nballoc.profiling.records import ProfileLine, Reading
from nballoc.profiling.verdicts import Verdict, Verdicts
from nballoc.units import format_bytes

_NOT_COUNTED = (
    "Objects are the lists, sets, dicts, strings and instances that compiled code makes. The bytes "
    "are those of arrays alone, not typed lists, dicts or strings. The arrays of explicit calls "
    "such as pool.empty and arena.empty are not counted."
)
_NOT_SPLIT = Verdict("The compiled code that this line calls could not be split into lines.")
_FROM_PYTHON = Verdict(
    "This line makes them from Python, passes a list or a set that Numba has to copy, or calls "
    "compiled code that could not be split into lines."
)
_NO_CALLER = Verdict("Compiled code that could not be split into lines, on a thread of its own.")
_LONGEST = 160


class Question(NamedTuple):
    title: str
    field: str  # of a ProfileLine
    noun: str = ""  # what it counts, if not bytes

    def value(self, line: ProfileLine) -> int:
        return getattr(line, self.field)

    def figure(self, value: int) -> str:
        return counted(value, self.noun) if self.noun else format_bytes(value)


OFTEN = Question("Allocates most often", "count", "array")
OBJECTS = Question("Makes objects most often", "objects", "object")
AT_PEAK = Question("Holds the memory at the peak", "peak_bytes")
ALIVE = Question("Still alive at the end", "live_bytes")
QUESTIONS = OFTEN, OBJECTS, AT_PEAK, ALIVE


class Row(NamedTuple):
    figure: str
    detail: str
    share: float  # of the section's total
    place: str
    source: str
    verdict: Verdict | None  # for compiled code


class Section(NamedTuple):
    question: Question
    rows: list[Row]
    note: str


class Report(NamedTuple):
    summary: str
    totals: dict[str, str]
    warnings: list[str]
    sections: list[Section]
    notes: list[str]


def build_report(
    reading: Reading,
    unwatched: Iterable[str],
    verdicts: Verdicts,
    questions: Sequence[Question],
    most_rows: int,
) -> Report:
    def verdict(line: ProfileLine) -> Verdict | None:
        if not line.compiled:
            return None
        if line not in reading.callers:
            return verdicts.of(line, reading.origins[line])
        if not line.line:
            return _NO_CALLER
        return _NOT_SPLIT if line.count else _FROM_PYTHON

    def applies(question: Question) -> bool:
        return any(map((OBJECTS if question is OBJECTS else OFTEN).value, reading.lines))

    def section(question: Question) -> Section:
        lines = sorted(filter(question.value, reading.lines), key=question.value, reverse=True)
        total = sum(map(question.value, lines))
        rows = [_row(question, line, total, verdict(line)) for line in lines[:most_rows]]
        return Section(question, rows, _rest(question, lines[most_rows:]) if rows else "nothing")

    return Report(
        summary_of(reading.lines),
        _totals(reading.lines),
        [f"Not watched, so missing from these figures: {what}." for what in unwatched],
        list(map(section, filter(applies, questions))),
        [*_note_on_callers(reading.callers), _NOT_COUNTED],
    )


def summary_of(lines: Sequence[ProfileLine]) -> str:
    _, in_all, at_peak, alive, *_ = _totals(lines).values()
    arrays = OFTEN.figure(sum(map(OFTEN.value, lines)))
    summary = f"{arrays}, {in_all} in all, {at_peak} at the peak, {alive} still alive"
    objects = sum(map(OBJECTS.value, lines))
    return f"{summary}; {OBJECTS.figure(objects)}" if objects else summary


def _totals(lines: Sequence[ProfileLine]) -> dict[str, str]:
    objects = sum(line.objects for line in lines)
    return {
        "arrays": f"{sum(line.count for line in lines):,}",
        "in all": format_bytes(sum(line.nbytes for line in lines)),
        "at the peak": format_bytes(sum(line.peak_bytes for line in lines)),
        "still alive": format_bytes(sum(line.live_bytes for line in lines)),
    } | ({"objects": f"{objects:,}"} if objects else {})


def _row(question: Question, line: ProfileLine, total: int, verdict: Verdict | None) -> Row:
    value = question.value(line)
    detail = f"{format_bytes(line.nbytes)} in all" if question is OFTEN else ""
    return Row(question.figure(value), detail, value / total, _place(line), _source(line), verdict)


def _rest(question: Question, lines: Sequence[ProfileLine]) -> str:
    figure = question.figure(sum(map(question.value, lines)))
    return f"and {figure} on {counted(len(lines), 'more line')}" if lines else ""


def _note_on_callers(callers: Iterable[ProfileLine]) -> Iterator[str]:
    """Their rows say so too, but may have been cut."""
    if count := sum(line.count for line in callers):
        yield (
            f"Compiled code that could not be split into lines made {OFTEN.figure(count)}, which "
            "the report counts at the Python lines that call it."
        )


def _place(line: ProfileLine) -> str:
    if not line.line:
        return "no known line"
    name = printable(_cell_name(line.filename) or _short_path(line.filename), _LONGEST)
    function = "" if line.function == "<module>" else f" in {printable(line.function)}"
    return f"{name}:{line.line}{function}{' (compiled)' * line.compiled}"


def _source(line: ProfileLine) -> str:
    linecache.checkcache(line.filename)  # it may have been edited, and imported again
    source = linecache.getline(line.filename, line.line or 0)
    return printable(source.strip().replace("\t", " "), _LONGEST)


def _cell_name(filename: str) -> str:
    """Such as "In[3]", where a notebook has made up a file's name."""
    with suppress(KeyError, AttributeError, TypeError):  # no IPython, no shell, or no cell
        return sys.modules["IPython"].get_ipython().compile.format_code_name(filename)[1]
    return ""


def _short_path(filename: str) -> str:
    """From the current folder, or from the one that it was imported from."""
    folders = [folder for folder in sys.path if isinstance(folder, str) and os.path.isabs(folder)]
    with suppress(OSError):
        folders.append(os.getcwd())
    paths = (filename.removeprefix(folder + os.sep) for folder in folders)
    return min(paths, key=len, default=filename)
