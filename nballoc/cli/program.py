"""Run a user's script or module as the interpreter would, for `run` and `profile`."""

import argparse
import atexit
import builtins
import os
import pkgutil
import sys
import types
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any, NamedTuple

from nballoc._files import require_folder_of
from nballoc.cli.common import FAILED, INTERRUPTED, SUCCESS, exit_status_of
from nballoc.hooks.notes import explain
from nballoc.system import replace_exit_status


class Program(NamedTuple):
    command: list[str]
    is_module: bool


def add_program_arguments(parser: argparse.ArgumentParser, subcommand: str) -> None:
    parser.usage = f"nballoc {subcommand} [options] (SCRIPT | -m MODULE) [ARGS ...]"
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="a script and its arguments")


def program_in(arguments: argparse.Namespace, subcommand: str) -> Program:
    # argparse hands what follows a `--` to the positional argument.
    command = [*(arguments.module or ()), *arguments.script]
    command = command[1:] if command[:1] == ["--"] else command
    if not command:
        raise ValueError(f"{subcommand} needs a script, or -m and a module")
    if arguments.module is None:
        os.stat(command[0])
    return Program(command, arguments.module is not None)


def output_path(path: str) -> str:
    """Where to write after the run, although the program may change its folder."""
    path = os.path.abspath(path)
    require_folder_of(path)
    return path


def run_program(program: Program, finish: Callable[[int, bool], int]) -> int:
    """Returns the program's exit status, and calls `finish` as the process ends.

    `finish` takes that status, and whether this is the first process and not a child that the
    program has forked. It returns the final status.
    """
    process, status = os.getpid(), INTERRUPTED

    @atexit.register  # so it runs after the program's threads, executors and own exit handlers
    def at_exit() -> None:
        if (final := exit_status_of(lambda: finish(status, os.getpid() == process))) != status:
            replace_exit_status(final)

    status = _run_main(program)
    return status


def _run_main(program: Program) -> int:
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    sys.argv[:] = program.command
    try:
        _execute(program.command[0], program.is_module, main)
    except SystemExit as end:
        if isinstance(end.code, int | None):
            return end.code or SUCCESS
        print(end.code, file=sys.stderr)
        return FAILED
    except Exception as error:
        explain(error)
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
