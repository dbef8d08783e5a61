"""Run the allocations in a lifetimes CSV through an allocator."""

import argparse
from typing import Any

from nballoc import AllocationError, Lifetimes, Replay, get_allocator, replay
from nballoc.cli import common
from nballoc.cli.common import SUCCESS, exact_bytes, print_figures
from nballoc.display.plots import plot_saver
from nballoc.planning.replay import boundless_allocator

_TIMED_ROUNDS = 3
_POLICIES = {"pool": "good_fit", "good_fit": "good_fit", "best_fit": "best_fit"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a lifetimes CSV, plain or gzipped")
    parser.add_argument(
        "--allocator",
        metavar="NAME",
        help="pool (the default), good_fit, best_fit, or another registered name",
    )
    common.add_plot_option(parser)


def _replay_rounds(lifetimes: Lifetimes, allocator: Any) -> tuple[Replay, float]:
    """The first replay, and the seconds of the fastest later one."""
    first = replay(lifetimes, allocator)
    return first, min(replay(lifetimes, allocator).seconds for _ in range(_TIMED_ROUNDS))


def _replay_any_size(lifetimes: Lifetimes, allocator: Any) -> tuple[str, Replay, float]:
    """Also names the allocator. A built-in one has no limit but this machine, so that can go."""
    try:
        return allocator.name, *_replay_rounds(lifetimes, allocator)
    except AllocationError:
        if (policy := _POLICIES.get(allocator.name)) is None:
            raise
    name = allocator.name
    if name != policy:
        name += ", without its thread cache, because the trace is larger than this machine"
    with boundless_allocator(policy, allocator.alignment) as stand_in:
        return name, *_replay_rounds(lifetimes, stand_in)


def run(arguments: argparse.Namespace) -> int:
    save_plot = None if arguments.plot is None else plot_saver(arguments.plot)
    with common.reporting_warnings():
        lifetimes = Lifetimes.read_csv(arguments.file)
    name, first, seconds = _replay_any_size(lifetimes, get_allocator(arguments.allocator))
    print_figures(
        {
            "allocator": name,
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
