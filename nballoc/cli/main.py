"""Parse the command line, run a subcommand, and turn errors into messages and exit statuses."""

import argparse
from collections.abc import Sequence

from nballoc import __version__
from nballoc.cli import demo, plan, replay, run, serve
from nballoc.cli.common import BAD_INPUT, FAILED, INTERRUPTED, complain

_COMMANDS = (demo, run, replay, plan, serve)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "nballoc", description="A memory allocator for NumPy and Numba."
    )
    parser.add_argument("--version", action="version", version=f"nballoc {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in _COMMANDS:
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(
            name, help=str(module.__doc__).partition("\n")[0], description=module.__doc__
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        return int(arguments.run(arguments))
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
