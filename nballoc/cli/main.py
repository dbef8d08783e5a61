"""Parse the command line, and run a subcommand."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from nballoc import __version__
from nballoc.cli.common import exit_status_of

# Each is a module of this folder, with `add_arguments` and `run`. Only the chosen one is imported.
_COMMANDS = {
    "demo": "Time a Numba kernel with nballoc.njit, and another with a pool and an arena.",
    "run": "Run a Python program unchanged, with its arrays served by nballoc.",
    "profile": "Run a Python program, and report the lines that allocate arrays.",
    "replay": "Run the allocations in a lifetimes CSV through an allocator.",
    "plan": "Lay out the buffers of a lifetimes CSV or an ONNX model.",
    "serve": "Hold arrays in shared memory for other processes, until interrupted.",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(
        "nballoc", description="A memory allocator for NumPy and Numba."
    )
    parser.add_argument("--version", action="version", version=f"nballoc {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    commands = {name: subparsers.add_parser(name, help=text) for name, text in _COMMANDS.items()}
    if name := next((word for word in argv if word in commands), None):
        module = importlib.import_module(f"nballoc.cli.{name}")
        commands[name].description = module.__doc__
        module.add_arguments(commands[name])
    arguments = parser.parse_args(argv)
    return exit_status_of(lambda: module.run(arguments))
