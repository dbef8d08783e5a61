"""What the subcommands share."""

import argparse
import sys
import warnings
from collections.abc import Callable, Iterator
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


def exit_status_of(work: Callable[[], int]) -> int:
    """Turn the errors that a user can cause into a message and a status."""
    try:
        return work()
    except MemoryError as error:
        complain(str(error) or "out of memory")
        return FAILED
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else error)
        return BAD_INPUT
    except (ValueError, TypeError, KeyError, ImportError) as error:
        complain(error.args[0] if isinstance(error, KeyError) and error.args else error)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED


@contextmanager
def reporting_warnings() -> Iterator[None]:
    with warnings.catch_warnings(record=True, action="default") as caught:
        yield
    for warning in caught or ():
        complain(f"warning: {warning.message}")
