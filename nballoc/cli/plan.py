"""Lay out the buffers of a lifetimes CSV or an ONNX model.

The exit status is 0 for a plan, 1 if none fits the capacity, and 2 for bad input.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from nballoc import BufferKind, InfeasibleError, Lifetimes, PlanTimeoutError, buffers_from_onnx
from nballoc._files import require_folder_of
from nballoc.cli import common
from nballoc.cli.common import FAILED, SUCCESS, complain, exact_bytes, print_figures
from nballoc.display.plots import plot_saver
from nballoc.planning.planner import Progress, make_plan
from nballoc.units import format_bytes

_REDRAW_SECONDS = 0.1
_CLEAR_LINE = "\r\x1b[K"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a lifetimes CSV, or a .onnx model")
    parser.add_argument("-o", "--output", metavar="OUT.csv", help="write the offsets here")
    common.add_plot_option(parser)
    parser.add_argument("--capacity", metavar="BYTES", help="stop at the first plan that fits")
    parser.add_argument(
        "--timeout", metavar="S", type=float, default=10.0, help="default: 10 seconds"
    )
    parser.add_argument("--seed", metavar="N", type=int, default=0)
    parser.add_argument(
        "--ignore-pins", action="store_true", help="plan afresh, whatever the offset column says"
    )
    parser.add_argument(
        "--dim",
        metavar="NAME=N",
        type=_dimension,
        action="append",
        help="set a model's unknown dimension, or as x=8,3 a whole shape",
    )


def _dimension(text: str) -> tuple[str, int | tuple[int, ...]]:
    """With a comma, as in `x=8,`, it is a shape."""
    name, _, value = text.rpartition("=")
    sizes = value.removesuffix(",").split(",")
    if not (name and all(each.isdecimal() for each in sizes)):
        raise argparse.ArgumentTypeError(f"expected a form such as batch=8 or x=8,3, got {text!r}")
    return name, tuple(map(int, sizes)) if "," in value else int(value)


def _read(arguments: argparse.Namespace) -> Lifetimes:
    """Of a model, the values that its nodes compute; inputs and weights live elsewhere."""
    if not arguments.file.lower().endswith(".onnx"):
        if arguments.dim:
            raise ValueError(f"--dim is for a .onnx model, and {arguments.file} is read as CSV")
        return Lifetimes._read(arguments.file, keeps_pins=not arguments.ignore_pins)
    try:
        buffers = buffers_from_onnx(arguments.file, dims=dict(arguments.dim or ()))
    except ValueError as error:
        hint = "\nOn the command line, `dims` is --dim NAME=N, or --dim NAME=N,N for a shape."
        raise ValueError(f"{error}{hint if 'dims' in str(error) else ''}") from None
    buffers = [each for each in buffers if each.kind in (BufferKind.TEMP, BufferKind.LIVE_OUT)]
    columns = ([getattr(each, name) for each in buffers] for name in ("lower", "upper", "size"))
    lower, upper, size = columns
    alignment = [each.dtype.alignment for each in buffers]
    return Lifetimes(lower, upper, size, alignment=alignment, ids=[each.name for each in buffers])


def _describe_pins(lifetimes: Lifetimes) -> str | None:
    if not (count := int((lifetimes.offset >= 0).sum())):
        return None
    share = "every buffer" if count == len(lifetimes) else f"{count} of {len(lifetimes)} buffers"
    return f"{share}, by the offset column; --ignore-pins plans them afresh"


@contextmanager
def _progress_line() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    start, drawn = time.monotonic(), 0.0

    def draw(text: str) -> None:
        print(_CLEAR_LINE + text, end="", file=sys.stderr, flush=True)

    def update(peak: int, bound: int) -> None:
        nonlocal drawn
        if (now := time.monotonic()) - drawn > _REDRAW_SECONDS:
            drawn = now
            excess = f"{peak / bound - 1:.2%} above the bound"
            draw(f"planning, {now - start:.1f} s: peak {format_bytes(peak)}, {excess}")

    draw("planning")
    try:
        yield update
    finally:
        draw("")


def run(arguments: argparse.Namespace) -> int:
    save_plot = None if arguments.plot is None else plot_saver(arguments.plot)
    if arguments.output:
        require_folder_of(arguments.output)
    with common.reporting_warnings():
        lifetimes = _read(arguments)
    pins = _describe_pins(lifetimes)
    try:
        with _progress_line() as progress:
            plan = make_plan(
                lifetimes, arguments.capacity, arguments.timeout, arguments.seed, progress
            )
    except (InfeasibleError, PlanTimeoutError) as error:
        complain(error)
        if pins:
            complain(f"pinned: {pins}")
        return FAILED
    if arguments.output:
        plan.to_csv(arguments.output)
    print_figures(
        {
            "buffers": str(len(lifetimes)),
            **({"pinned": pins} if pins else {}),
            "peak": exact_bytes(plan.peak),
            "lower bound": exact_bytes(plan.lower_bound),
            "optimal": plan._verdict(),
        }
    )
    if save_plot:
        save_plot(plan.plot)
    return SUCCESS
