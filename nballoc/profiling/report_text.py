"""A report for a terminal."""

import textwrap
from collections.abc import Iterator

from nballoc.profiling.report import Report, Section

_WIDTH = 100


def render(report: Report) -> str:
    figures = (text for part in report.sections for row in part.rows for text in row[:2])
    width = max(map(len, figures), default=0)
    judged: set[str] = set()
    paragraphs = [
        "\n".join([report.summary, *map(_wrap, report.warnings)]),
        *("\n".join(_lines(section, width, judged)) for section in report.sections),
        "\n".join(map(_wrap, report.notes)),
    ]
    return "\n\n".join(paragraphs)


def _lines(section: Section, width: int, judged: set[str]) -> Iterator[str]:
    """A verdict is left out where an earlier section has given it."""
    yield f"{section.question.title}:"
    for row in section.rows:
        yield f"  {row.figure:>{width}}  {row.place}"
        if row.detail or row.source:
            yield f"  {row.detail:>{width}}      {row.source}".rstrip()
        if row.verdict and row.place not in judged:
            yield _wrap(row.verdict.text, width + 8)
    judged.update(row.place for row in section.rows)
    if section.note:
        yield f"  {section.note}"


def _wrap(text: str, indent: int = 0) -> str:
    return textwrap.indent(textwrap.fill(text, _WIDTH - indent), " " * indent)
