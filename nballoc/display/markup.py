"""The parts of a notebook display. Text goes in plain and is escaped here.

There is no script, style sheet or element id, so displays cannot disturb their page or each other.
"""

import html
from collections.abc import Iterable, Mapping, Sequence

from nballoc.display.style import PAINTS, printable

WIDTH = 760
_MOST_ROWS = 50
_CELL = "padding:2px 16px 2px 0;text-align:left;background:none;border:0;color:inherit"
_RULE = "1px solid rgba(136,136,136,.4)"


def escape(text: str) -> str:
    return html.escape(text, quote=False)


def card(title: str, name: str, figures: Mapping[str, str], *parts: str) -> str:
    """A frame with a heading and key figures above `parts`, which are HTML."""
    listed = "".join(
        f'<div><div style="font-size:11px;opacity:.75">{escape(label)}</div>'
        f'<div style="font-size:15px">{escape(value)}</div></div>'
        for label, value in figures.items()
    )
    return (
        # The classes keep MathJax away from dollar signs in names.
        f'<div class="tex2jax_ignore mathjax_ignore" style="max-width:{WIDTH}px;padding:10px 14px;'
        f"border:{_RULE};border-radius:6px;font:13px/1.4 system-ui,sans-serif;display:grid;"
        f'gap:8px;overflow-wrap:anywhere"><div><b>{escape(title)}</b> '
        f"{escape(printable(name, 200))}</div>"
        + (f'<div style="display:flex;flex-wrap:wrap;gap:4px 22px">{listed}</div>' * bool(figures))
        + f"{''.join(parts)}</div>"
    )


def page(title: str, body: str) -> str:
    """A whole document around `body`, which is HTML. It follows the reader's light or dark mode."""
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width,initial-scale=1">'
        f'<meta name="color-scheme" content="light dark"><title>{escape(title)}</title></head>'
        f'<body style="max-width:{WIDTH + 30}px;margin:16px auto;padding:0 8px">{body}</body>'
        "</html>\n"
    )


def bar(share: float, color: str) -> str:
    """As wide as its parent when `share` is 1. A share above zero always shows."""
    return (
        '<div style="height:6px;border-radius:3px;background:rgba(136,136,136,.18)">'
        f'<div style="height:6px;border-radius:3px;background:{color};width:{share:.1%};'
        f'min-width:{2 * (share > 0)}px"></div></div>'
    )


def note(text: str) -> str:
    return f'<div style="font-size:12px;opacity:.75">{escape(text)}</div>' if text else ""


def legend(labels: Mapping[int, str]) -> str:
    """A swatch for each role, with its name and then its text."""
    entries = "".join(
        f'<span><span style="display:inline-block;width:10px;height:10px;border:{_RULE};'
        f"margin-right:5px;vertical-align:-1px;background:{PAINTS[role].color}"
        f'{round(255 * PAINTS[role].opacity):02x}"></span>'
        f"{PAINTS[role].label} {escape(text)}</span>"
        for role, text in labels.items()
    )
    style = "display:flex;flex-wrap:wrap;gap:2px 16px;font-size:12px"
    return f'<div style="{style}">{entries}</div>' if entries else ""


def table(header: Sequence[str], rows: Sequence[Sequence[str]], code_column: int = -1) -> str:
    def cell(tag: str, column: int, text: str) -> str:
        style = _CELL + (";font-family:monospace" if (tag, column) == ("td", code_column) else "")
        shown = printable(text, 240 if code_column >= 0 else 120)
        return f'<{tag} style="{style}">{escape(shown)}</{tag}>'

    def line(tag: str, cells: Iterable[str]) -> str:
        inner = "".join(cell(tag, *each) for each in enumerate(cells))
        return f'<tr style="background:none;border-bottom:{_RULE}">{inner}</tr>'

    lines = line("th", header) + "".join(line("td", row) for row in rows[:_MOST_ROWS])
    unlisted = len(rows) - _MOST_ROWS
    style = "border-collapse:collapse;margin:0;color:inherit;font:inherit;table-layout:auto"
    rest = note(f"and {unlisted:,} more") if unlisted > 0 else ""
    return f'<table style="{style}">{lines}</table>{rest}'


def svg(height: int, label: str, parts: Iterable[str]) -> str:
    return (
        f'<svg viewBox="0 0 {WIDTH} {height}" width="100%" role="img" aria-label="{label}" '
        f'font-size="11" fill="currentColor">{"".join(parts)}</svg>'
    )


def painted(role: int, shapes: Iterable[str]) -> str:
    paint = PAINTS[role]
    return f'<g fill="{paint.color}" fill-opacity="{paint.opacity}">{"".join(shapes)}</g>'


def outline(x: float, y: float, width: float, height: float) -> str:
    """A rectangle as path data."""
    return f"M{x:.4g} {y:.4g}h{width:.4g}v{height:.4g}h{-width:.4g}z"


def box(x: float, y: float, width: float, height: float, hover: str = "") -> str:
    title = f"<title>{escape(hover)}</title>" if hover else ""
    return f'<path d="{outline(x, y, width, height)}">{title}</path>'


def text(x: float, y: float, words: str, anchor: str = "end") -> str:
    return f'<text x="{x:.4g}" y="{y:.4g}" text-anchor="{anchor}">{escape(words)}</text>'
