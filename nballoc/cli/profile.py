"""Run a Python program, and report the lines that make arrays and objects, in compiled code too.

The report goes to standard error, and the exit status is the program's.
"""

import argparse
import errno
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

from nballoc.cli.common import SUCCESS, exit_status_of
from nballoc.cli.program import add_program_arguments, output_path, program_in, run_program
from nballoc.profiling.profile import Profile, profile


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--html", metavar="FILE", help="also write the report as a web page")
    parser.add_argument("--json", metavar="FILE", help="also write the figures of every line")
    add_program_arguments(parser, "profile")


def run(arguments: argparse.Namespace) -> int:
    program = program_in(arguments, "profile")
    json, html = _writable(arguments.json), _writable(arguments.html)
    profiling = ExitStack()
    result = profiling.enter_context(profile())

    def finish(status: int, is_parent: bool) -> int:
        if not is_parent:
            return status
        profiling.close()
        steps = [partial(result.to_json, json)] if json else []  # first, as it compiles nothing
        steps += [partial(_print, result)]
        steps += [partial(result.to_html, html)] if html else []
        return next(filter(None, [status, *map(_attempt, steps)]), SUCCESS)

    return run_program(program, finish)


def _writable(path: str | None) -> str | None:
    if path is None:
        return None
    path = output_path(path)
    if os.path.isdir(path):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if not os.path.isdir(folder := os.path.dirname(path)):
        raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), folder)
    is_device = os.path.exists(path) and not os.path.isfile(path)
    if not os.access(path if is_device else folder, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES), path)
    return path


def _attempt(step: Callable[[], None]) -> int:
    """One output that fails does not cost the others."""

    def work() -> int:
        step()
        return SUCCESS

    return exit_status_of(work)


def _print(result: Profile) -> None:
    """After the program's own output, and wherever it has pointed `sys.stderr`."""
    with suppress(OSError, ValueError, AttributeError):  # it is broken, closed or None
        sys.stdout.flush()
    try:
        report = str(result)
    except KeyboardInterrupt:  # the verdicts take time, and the figures do not
        result._verdicts.may_compile = False
        report = str(result)
    print(f"nballoc: {report}", file=sys.__stderr__, flush=True)
