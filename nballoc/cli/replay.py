"""Run the allocations in a lifetimes CSV through an allocator."""

import argparse

from nballoc import Lifetimes, get_allocator, replay
from nballoc.cli import common
from nballoc.cli.common import SUCCESS, exact_bytes, print_figures
from nballoc.display.plots import plot_saver

_TIMED_ROUNDS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a lifetimes CSV, plain or gzipped")
    parser.add_argument(
        "--allocator",
        metavar="NAME",
        help="pool (the default), good_fit, best_fit, or another registered name",
    )
    common.add_plot_option(parser)


def run(arguments: argparse.Namespace) -> int:
    save_plot = None if arguments.plot is None else plot_saver(arguments.plot)
    with common.reporting_warnings():
        lifetimes = Lifetimes.read_csv(arguments.file)
    allocator = get_allocator(arguments.allocator)
    first = replay(lifetimes, allocator)
    seconds = min(replay(lifetimes, allocator).seconds for _ in range(_TIMED_ROUNDS))
    print_figures(
        {
            "allocator": allocator.name,
            "buffers": str(len(lifetimes)),
            "time per operation": f"{seconds * 1e9 / max(2 * len(lifetimes), 1):.1f} ns",
            "peak": exact_bytes(first.peak),
            "live peak": exact_bytes(first.live_peak),
            "fragmentation": f"{first.fragmentation:.1%}",
        }
    )
    if save_plot:
        save_plot(first.plot)
    return SUCCESS
