"""Hold arrays in shared memory for other processes, until interrupted."""

import argparse

from nballoc.cli.common import SUCCESS
from nballoc.services.addresses import address_to_serve
from nballoc.services.server import run_server
from nballoc.system.shared_memory import require_shared_memory
from nballoc.units import format_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--limit", metavar="BYTES", help="the most to hold, such as 8GiB (default: all memory)"
    )
    parser.add_argument(
        "--address", metavar="PATH", help="the Unix socket (default: a new temporary path)"
    )


def run(arguments: argparse.Namespace) -> int:
    require_shared_memory()
    address = address_to_serve(arguments.address)

    def announce(limit: int) -> None:
        print(f"serving up to {format_bytes(limit)} at {address}", flush=True)

    run_server(arguments.limit, address, announce)
    return SUCCESS
