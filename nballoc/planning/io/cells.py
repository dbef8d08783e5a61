"""The text of single CSV cells: whole numbers, gaps, and ids that a spreadsheet must not run.

Each error completes a sentence that starts with the name of the column.
"""

import re
from fractions import Fraction

from nballoc.planning.gaps import GAP
from nballoc.planning.table import LONGEST_TEXT
from nballoc.units import INT64_MAX

_DECIMAL = re.compile(r"([+-]?\d+)(?:[.,](\d*))?(?:[eE]([+-]?\d{1,3}))?", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,.' \u00a0\u202f\u2019])\d{3}(\1\d{3})*([.,]0*)?")
_LOOK_ALIKES = {0x2212: "-"} | {0xFF10 + digit: str(digit) for digit in range(10)}  # full-width
_LONGEST_NUMBER = 64
_PLAIN_DIGITS = 18  # no number of this length overflows

_RISKY_START = re.compile(r"'*([=+\-@\s]|\Z)")
_NEEDS_QUOTES = re.compile(r'^"|[,\r\n]')
_PADDED_END = re.compile(r"\s'*\Z")


def parse_integer(cell: str) -> int:
    """Read a whole number as people and spreadsheets write it."""
    if len(cell) <= _PLAIN_DIGITS and cell.isascii() and cell.isdigit():
        return int(cell)
    text = cell.strip().translate(_LOOK_ALIKES)
    if not text:
        raise ValueError("is empty")
    if len(text) > _LONGEST_NUMBER:
        raise ValueError(f"{text[:20]!r}... is too long for a 64-bit number")
    if grouped := _GROUPED.fullmatch(text):
        separator, more_groups, fraction = grouped.groups()
        if separator in ",." and not more_groups and not fraction:
            raise ValueError(
                f"{text!r} is ambiguous: {separator!r} may mark thousands or decimals; "
                "write the number without it"
            )
        if not (fraction or "").startswith(separator):
            text = text.removesuffix(fraction or "").replace(separator, "")
    number = _DECIMAL.fullmatch(text)
    if number is None:
        raise ValueError(f"{text!r} is not a whole number")
    whole, decimals, exponent = number.groups("")
    power = int(exponent or 0) - len(decimals)
    value = int(whole + decimals) * (10**power if power >= 0 else Fraction(1, 10**-power))
    if value.denominator != 1:
        raise ValueError(f"{text!r} is not a whole number")
    if not ~INT64_MAX <= value <= INT64_MAX:
        raise ValueError(f"{text!r} overflows 64 bits")
    if power > 0:
        raise ValueError(f"{text!r} may have been rounded by a spreadsheet; write all its digits")
    return int(value)


def parse_gaps(cell: str, is_inclusive: bool) -> str:
    """A list of gaps as it is written: with single spaces, and exclusive upper times."""
    gaps = []
    for word in cell.split():
        if (gap := GAP.fullmatch(word)) is None:
            raise ValueError(f"{word[:40]!r} has neither the form lo-hi nor lo-hi@a:b")
        lower, upper = int(gap[1]), int(gap[2]) + is_inclusive
        if min(lower, upper) < ~INT64_MAX or max(lower, upper) > INT64_MAX:
            raise ValueError(f"{word!r} overflows 64 bits")
        gaps.append(f"{lower}-{upper}{gap[3] or ''}")
    if len(text := " ".join(gaps)) > LONGEST_TEXT:
        raise ValueError(f"has more than {LONGEST_TEXT:,} characters")
    return text


def _guard_id(name: str) -> str:
    """Put an apostrophe before an id that would be run as a formula, or lose its padding."""
    if _PADDED_END.search(name):
        return f"'{name}'"
    return f"'{name}" if _RISKY_START.match(name) else name


def id_cell(name: str) -> str:
    text = _guard_id(name)
    return '"{}"'.format(text.replace('"', '""')) if _NEEDS_QUOTES.search(text) else text


def parse_id(cell: str) -> str:
    """The inverse of `_guard_id`. An apostrophe that it would not have added stays."""
    text = cell.strip()
    if not text:
        raise ValueError("is empty")
    if text.startswith("'"):
        for name in (text[1:-1], text[1:]):
            if _guard_id(name) == text:
                return name
    return text
