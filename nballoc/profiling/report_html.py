"""A report for a notebook or a browser. It takes its text and background colours from the page."""

from nballoc.display import markup
from nballoc.display.markup import escape
from nballoc.display.style import BOUND_COLOR, PAINTS, counted
from nballoc.kinds import BufferKind
from nballoc.profiling.report import ALIVE, AT_PEAK, OBJECTS, OFTEN, Report, Row, Section

_COLORS = {
    OFTEN: PAINTS[BufferKind.TEMP].color,
    OBJECTS: PAINTS[BufferKind.THREAD_LOCAL].color,
    AT_PEAK: PAINTS[BufferKind.PARAMETER].color,
    ALIVE: PAINTS[BufferKind.LIVE_OUT].color,
}
_HELPS, _NEUTRAL = PAINTS[BufferKind.CONSTANT].color, "#888888"
_OPEN_ROWS = 5
_CODE = "font-family:ui-monospace,Menlo,Consolas,monospace;font-size:12.5px;white-space:pre-wrap"


def card(report: Report) -> str:
    warnings = (_remark(text, BOUND_COLOR) for text in report.warnings)
    sections, notes = map(_section, report.sections), map(markup.note, report.notes)
    return markup.card("Profile", "", report.totals, *warnings, *sections, *notes)


def page(report: Report) -> str:
    return markup.page(f"nballoc: {report.summary}", card(report))


def _section(section: Section) -> str:
    rows = [_row(row, _COLORS[section.question]) for row in section.rows]
    if folded := rows[_OPEN_ROWS:]:  # or a long answer would push the next question out of sight
        rows[_OPEN_ROWS:] = [
            f'<details><summary style="cursor:pointer">{counted(len(folded), "more line")}'
            f'</summary><div style="display:grid;gap:8px;margin-top:8px">{"".join(folded)}</div>'
            "</details>"
        ]
    return (
        '<div role="heading" aria-level="2" style="font-weight:600;padding-top:8px;'
        f'border-top:1px solid {_NEUTRAL}66">{escape(section.question.title)}</div>'
        f"{''.join(rows)}{markup.note(section.note)}"
    )


def _row(row: Row, color: str) -> str:
    verdict = row.verdict and _remark(row.verdict.text, _HELPS if row.verdict.helps else _NEUTRAL)
    return (
        '<div style="display:grid;grid-template-columns:min(150px,30%) minmax(0,1fr);gap:14px">'
        f"<div>{escape(row.figure)}{markup.bar(row.share, color)}{markup.note(row.detail)}</div>"
        f'<div><div style="{_CODE}">{escape(row.source)}</div>'
        f"{markup.note(row.place)}{verdict or ''}</div></div>"
    )


def _remark(text: str, color: str) -> str:
    style = f"border-left:3px solid {color};background:{color}1f;padding:1px 6px;margin-top:2px"
    return f'<div style="{style};font-size:12px;width:fit-content">{escape(text)}</div>'
