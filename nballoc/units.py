"""Counts, bytes and seconds: checked, read from text, and written for people."""

import operator
import re
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np

INT64_MAX = 2**63 - 1

_PREFIXES = "KMGTP"
_BYTE_COUNT = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([KMGTP])(I?B|I)?|B)?", re.IGNORECASE)


def require_type(value: object, kind: Any, rule: str) -> None:
    """Raise a `TypeError` that states the rule, and the type that broke it."""
    if not isinstance(value, kind):
        raise TypeError(f"{rule}, not {type(value).__name__}")


def as_integer(value: Any, what: str) -> int:
    """Return `value` as an int. Floats and booleans are refused."""
    if isinstance(value, bool | np.bool_) or not hasattr(value, "__index__"):
        raise TypeError(f"{what} must be an integer, not {type(value).__name__}")
    return operator.index(value)


def as_count(value: Any, what: str) -> int:
    """Return `value` as an int that is not negative and fits in 64 bits."""
    count = value if type(value) is int else as_integer(value, what)
    if count < 0:
        raise ValueError(f"{what} must not be negative, got {count}")
    if count > INT64_MAX:
        raise ValueError(f"{what} is too big: it does not fit in 64 bits")
    return count


def as_alignment(value: Any, what: str = "alignment") -> int:
    """Return `value` as a byte count that is a power of two."""
    alignment = parse_bytes(value, what)
    if alignment.bit_count() != 1:
        raise ValueError(f"{what} must be a power of two, got {alignment}")
    return alignment


def check_timeout(timeout: Any) -> None:
    if not isinstance(timeout, Real) or isinstance(timeout, bool):
        raise TypeError(f"timeout must be a number of seconds, not {type(timeout).__name__}")
    if not float(timeout) >= 0:
        raise ValueError(f"timeout must be zero or more seconds, got {timeout}")


def parse_bytes(value: Any, what: str) -> int:
    """Read an integer, or text such as "256 MiB". "MB" is 10**6; "MiB" and "M" are 2**20."""
    if not isinstance(value, str):
        return as_count(value, what)
    match = _BYTE_COUNT.fullmatch(value.strip())
    if match is None:
        raise ValueError(f"{what} must be a byte count such as 4096 or '256 MiB', got {value!r}")
    number, prefix, suffix = match.groups()
    if prefix is None and "." in number:
        raise ValueError(f"{what} must be a whole number of bytes, got {value!r}")
    base = 1000 if suffix in ("B", "b") else 1024
    power = _PREFIXES.index(prefix.upper()) + 1 if prefix else 0
    return as_count(int(Fraction(number) * base**power), what)


def format_bytes(nbytes: float) -> str:
    """Write a byte count with a binary prefix, such as "1.5 MiB"."""
    if nbytes < 1024:
        return f"{nbytes:.0f} B"
    power = min((int(nbytes).bit_length() - 1) // 10, len(_PREFIXES))
    return f"{nbytes / 1024**power:,.1f}".removesuffix(".0") + f" {_PREFIXES[power - 1]}iB"


def round_up(nbytes: int, multiple: int) -> int:
    return -(-nbytes // multiple) * multiple
