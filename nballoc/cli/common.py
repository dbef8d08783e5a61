"""What the subcommands share."""

import sys
import warnings

from nballoc import Lifetimes
from nballoc._units import format_bytes

SUCCESS, FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def print_figures(figures: dict[str, str]) -> None:
    width = max(map(len, figures))
    for label, value in figures.items():
        print(f"{label:<{width}}  {value}")


def exact_bytes(nbytes: int) -> str:
    return f"{nbytes} bytes ({format_bytes(nbytes)})"


def complain(message: object) -> None:
    print(f"nballoc: {message}", file=sys.stderr)


def read_lifetimes(path: str) -> Lifetimes:
    with warnings.catch_warnings(record=True, action="always") as caught:
        lifetimes = Lifetimes.read_csv(path)
    for warning in caught or ():
        complain(f"warning: {warning.message}")
    return lifetimes
