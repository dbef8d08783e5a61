"""Run a Python program unchanged, with its arrays served by nballoc."""

import argparse
import atexit
import builtins
import os
import pkgutil
import sys
import types
from contextlib import ExitStack
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any

import nballoc
from nballoc._files import require_folder_of
from nballoc.allocators.failures import describe_lost_error
from nballoc.cli.common import FAILED, INTERRUPTED, SUCCESS, complain, exit_status_of
from nballoc.compiler.numpy_handler import unhooked
from nballoc.system.mapping import process_usage
from nballoc.system.posix import replace_exit_status
from nballoc.units import format_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "nballoc run [options] (SCRIPT | -m MODULE) [ARGS ...]"
    parser.add_argument("--limit", metavar="BYTES", help="cap the memory of arrays, such as 4GiB")
    parser.add_argument("--record", metavar="OUT.csv", help="write the arrays' lifetimes here")
    parser.add_argument("--optimize", action="store_true", help="compile as nballoc.njit does")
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
    allocator = nballoc.install(limit=arguments.limit, optimize=arguments.optimize)
    process, recording, status = os.getpid(), ExitStack(), INTERRUPTED
    if arguments.record:
        _start_recording(arguments.record, allocator, recording)

    def finish() -> int:
        is_parent = os.getpid() == process  # and not a child that the program has forked
        if is_parent:
            recording.close()
        if lost := describe_lost_error(allocator._heap):
            complain(lost)
        if is_parent and not allocator.closed:
            complain(_report(allocator))
        return status or (FAILED if lost else SUCCESS)

    @atexit.register  # so it runs after the program's threads, executors and own exit handlers
    def at_exit() -> None:
        if (final := exit_status_of(finish)) != status:
            replace_exit_status(final)

    status = _run_program(command, is_module)
    return status


def _start_recording(path: str, allocator: Any, stack: ExitStack) -> None:
    """Closing `stack` writes the file, and ends the recording."""
    path = os.path.abspath(path)  # the program may change its folder
    require_folder_of(path)
    record = unhooked(lambda: nballoc.record)()  # its import makes arrays of its own
    recording = stack.enter_context(record(allocator))
    stack.callback(unhooked(lambda: recording.lifetimes.to_csv(path)))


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
    """`runpy` would take `__main__` away again while the program's threads still need it."""
    path, first_path = os.path.abspath(name), slice(0, 0 if sys.flags.safe_path else 1)
    if is_module:
        sys.path[first_path] = [os.getcwd()]
        spec = _find_module(name)
        code = _load(spec, main, f"no module named {name} that can be run")
        sys.argv[0] = spec.origin
    elif importer := pkgutil.get_importer(path):  # a folder or a zip file
        sys.path[first_path] = [path]
        code = _load(importer.find_spec("__main__"), main, f"no __main__ module in {name}")
    else:
        sys.path[first_path] = [str(Path(path).resolve().parent)]
        main.__file__, main.__loader__ = path, SourceFileLoader("__main__", path)
        code = compile(Path(path).read_bytes(), path, "exec", dont_inherit=True)
    exec(code, vars(main))


def _find_module(name: str) -> Any:
    """Of a package, its `__main__`."""
    try:
        spec = find_spec(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):  # and not an import inside a parent package
            return None
        raise
    is_package = spec is not None and spec.submodule_search_locations is not None
    return find_spec(f"{name}.__main__") if is_package else spec


def _load(spec: Any, main: types.ModuleType, complaint: str) -> types.CodeType:
    """Make `main` stand for the module of `spec`, and return its code."""
    if not (spec and spec.loader and (code := spec.loader.get_code(spec.name))):
        sys.exit(f"nballoc: {complaint}")
    vars(main).update(vars(module_from_spec(spec)), __name__="__main__")
    return code


def _report(allocator: Any) -> str:
    stats, (resident, faults) = allocator.stats(), process_usage()
    return (
        f"arrays took {format_bytes(stats.peak_bytes)} at their peak "
        f"(limit {format_bytes(allocator.limit)}), {stats.failures} requests failed, "
        f"{format_bytes(stats.used_bytes)} still live; "
        f"the process peaked at {format_bytes(resident)} resident, with {faults:,} page faults"
    )
