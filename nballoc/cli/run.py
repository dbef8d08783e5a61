"""Run a Python program unchanged, with its arrays served by nballoc."""

import argparse
import builtins
import os
import pkgutil
import runpy
import sys
import threading
import types
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

import nballoc
from nballoc._files import require_folder_of
from nballoc.allocators.failures import describe_lost_error
from nballoc.cli.common import FAILED, SUCCESS, complain
from nballoc.compiler.numpy_handler import unhooked
from nballoc.system.mapping import process_usage
from nballoc.units import format_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "nballoc run [options] (SCRIPT | -m MODULE) [ARGS ...]"
    parser.add_argument("--limit", metavar="BYTES", help="cap the memory of arrays, such as 4GiB")
    parser.add_argument("--record", metavar="OUT.csv", help="write the arrays' lifetimes here")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="a script and its arguments")


def run(arguments: argparse.Namespace) -> int:
    is_module = arguments.module is not None
    # argparse hands what follows a `--` to the positional argument.
    command = [*(arguments.module or ()), *arguments.script]
    command = command[1:] if command[:1] == ["--"] else command
    if not command:
        raise ValueError("run needs a script, or -m and a module")
    if not is_module:
        os.stat(command[0])
    allocator, process = nballoc.install(limit=arguments.limit), os.getpid()
    with _recording_to(arguments.record, allocator) if arguments.record else nullcontext():
        status = _run_program(command, is_module)
        _join_threads()
    if message := describe_lost_error(allocator._heap):
        complain(message)
        status = status or FAILED
    if os.getpid() == process and not allocator.closed:
        complain(_report(allocator))
    return status


@contextmanager
def _recording_to(path: str, allocator: Any) -> Iterator[None]:
    path, process = os.path.abspath(path), os.getpid()  # the program may change its folder
    require_folder_of(path)
    with nballoc.record(allocator) as recording:
        try:
            yield
        finally:  # also after Ctrl-C
            if os.getpid() == process:
                unhooked(recording.lifetimes.to_csv)(path)


def _run_program(command: list[str], is_module: bool) -> int:
    """Run it as the interpreter would, and return its exit status."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    sys.argv[:] = command
    try:
        _execute(command[0], is_module, main)
    except SystemExit as end:
        if isinstance(end.code, int | None):
            return end.code or SUCCESS
        print(end.code, file=sys.stderr)
        return FAILED
    except Exception as error:
        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return FAILED
    return SUCCESS


def _execute(name: str, is_module: bool, main: types.ModuleType) -> None:
    run_as_main = vars(runpy)["_run_module_as_main"]  # what the interpreter itself calls
    first_path = slice(0, 0 if sys.flags.safe_path else 1)
    if is_module:
        sys.path[first_path] = [os.getcwd()]
        run_as_main(name)
    elif pkgutil.get_importer(name) is not None:  # a folder or a zip file
        sys.path[first_path] = [name]
        run_as_main("__main__", False)
    else:
        path = os.path.abspath(name)
        sys.path[first_path] = [str(Path(path).resolve().parent)]
        main.__file__, main.__loader__ = path, SourceFileLoader("__main__", path)
        exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(main))


def _join_threads() -> None:
    """Wait for the program's threads, the way the interpreter does before it exits."""
    vars(threading)["_shutdown"]()


def _report(allocator: Any) -> str:
    stats, (resident, faults) = allocator.stats(), process_usage()
    return (
        f"arrays took {format_bytes(stats.peak_bytes)} at their peak "
        f"(limit {format_bytes(allocator.limit)}), {stats.failures} requests failed, "
        f"{format_bytes(stats.used_bytes)} still live; "
        f"the process peaked at {format_bytes(resident)} resident, with {faults:,} page faults"
    )
