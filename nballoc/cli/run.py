"""Run a Python program unchanged, with its arrays served by nballoc."""

import argparse
from contextlib import ExitStack
from typing import Any

import nballoc
from nballoc.allocators.failures import describe_lost_error
from nballoc.cli.common import FAILED, SUCCESS, complain
from nballoc.cli.program import add_program_arguments, output_path, program_in, run_program
from nballoc.compiler.runtime.numpy_handler import unhooked
from nballoc.system.mapping import process_usage
from nballoc.units import format_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--limit", metavar="BYTES", help="cap the memory of arrays, such as 4GiB")
    parser.add_argument("--record", metavar="OUT.csv", help="write the arrays' lifetimes here")
    parser.add_argument("--optimize", action="store_true", help="compile as nballoc.njit does")
    add_program_arguments(parser, "run")


def run(arguments: argparse.Namespace) -> int:
    program = program_in(arguments, "run")
    allocator = nballoc.install(limit=arguments.limit, optimize=arguments.optimize)
    allocator._limit_name = "`--limit`"
    allocator._heap["is_metered"] = 1
    recording = ExitStack()
    if arguments.record:
        _start_recording(output_path(arguments.record), allocator, recording)

    def finish(status: int, is_parent: bool) -> int:
        if is_parent:
            recording.close()
        if lost := describe_lost_error(allocator._heap):
            complain(lost)
        if is_parent and not allocator.closed:
            complain(_report(allocator))
        return status or (FAILED if lost else SUCCESS)

    return run_program(program, finish)


def _start_recording(path: str, allocator: Any, stack: ExitStack) -> None:
    """Closing `stack` writes the file, and ends the recording."""
    record = unhooked(lambda: nballoc.record)()  # its import makes arrays of its own
    recording = stack.enter_context(record(allocator))
    stack.callback(unhooked(lambda: recording.lifetimes.to_csv(path)))


def _report(allocator: Any) -> str:
    stats, (resident, faults) = allocator.stats(), process_usage()
    return (
        f"arrays took {format_bytes(int(allocator._heap['meter.peak']))} at their peak "
        f"(limit {allocator._limit_text()}), {stats.failures} requests failed, "
        f"{format_bytes(stats.used_bytes)} still live; "
        f"the process peaked at {format_bytes(resident)} resident, with {faults:,} page faults"
    )
