"""What the subcommands share."""

import argparse
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from nballoc.units import format_bytes

SUCCESS, FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def add_plot_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--plot", metavar="FILE", help="draw the offsets to a .png, .svg or .pdf")


def print_figures(figures: dict[str, str]) -> None:
    width = max(map(len, figures))
    for label, value in figures.items():
        print(f"{label:<{width}}  {value}")


def exact_bytes(nbytes: int) -> str:
    return f"{nbytes} bytes ({format_bytes(nbytes)})"


def complain(message: object) -> None:
    print(f"nballoc: {message}", file=sys.stderr)


@contextmanager
def reporting_warnings() -> Iterator[None]:
    with warnings.catch_warnings(record=True, action="default") as caught:
        yield
    for warning in caught or ():
        complain(f"warning: {warning.message}")
