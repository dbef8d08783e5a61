"""The text of single CSV cells: whole numbers, and ids that a spreadsheet must not run."""

import re
from decimal import Decimal

from nballoc._units import INT64_MAX

_DECIMAL = re.compile(r"([+-]?\d+)(?:[.,](\d*))?(?:[eE]([+-]?\d{1,3}))?", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,.' \u00a0\u202f\u2019])\d{3}(\1\d{3})*([.,]0*)?")
_LONGEST_NUMBER = 64

_RISKY_START = re.compile(r"'*([=+\-@\s]|\Z)")
_PADDED_END = re.compile(r"\s'*\Z")


def parse_integer(cell: str) -> int:
    """Read a whole number as people and spreadsheets write it. The error completes "size ..."."""
    text = cell.strip().replace("\u2212", "-")
    if not text:
        raise ValueError("is empty")
    if len(text) > _LONGEST_NUMBER:
        raise ValueError(f"{text[:20]!r}... overflows 64 bits")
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
    value = Decimal(f"{whole}.{decimals}e{exponent or 0}")
    if value != value.to_integral_value():
        raise ValueError(f"{text!r} is not a whole number")
    if abs(value) > INT64_MAX:
        raise ValueError(f"{text!r} overflows 64 bits")
    if int(exponent or 0) > len(decimals):
        raise ValueError(f"{text!r} may have been rounded by a spreadsheet; write all its digits")
    return int(value)


def guard_id(name: str) -> str:
    """Put an apostrophe before an id that would be run as a formula, or lose its padding."""
    if _PADDED_END.search(name):
        return f"'{name}'"
    return f"'{name}" if _RISKY_START.match(name) else name


def unguard_id(cell: str) -> str:
    """The inverse of `guard_id`. An apostrophe that it would not have added stays."""
    text = cell.strip()
    if text.startswith("'"):
        for name in (text[1:-1], text[1:]):
            if guard_id(name) == text:
                return name
    return text
