"""`serve`: a server in a child process."""

import atexit
import json
import os
import subprocess
import sys
from contextlib import AbstractContextManager, suppress
from typing import NoReturn

from nballoc.errors import AllocationError, ServiceError
from nballoc.services.addresses import Address, address_to_serve, clean_up
from nballoc.services.protocol import decode_error, encode_error
from nballoc.services.server import run_server
from nballoc.system.shared_memory import require_shared_memory
from nballoc.units import parse_bytes

_SECONDS_TO_STOP = 5
# A fresh interpreter, so that the caller's `__main__` is not run again.
_PROGRAM = """
import json, sys
sys.path[:], *arguments = json.loads(sys.argv[1])
from nballoc.services.process import _run_child
_run_child(*arguments)
"""


class Server(AbstractContextManager["Server"]):
    """A running server. It ends at `close()`, on leaving `with`, or with this process."""

    def __init__(self, process: "subprocess.Popen[bytes]", address: str) -> None:
        self._process, self._address, self._parent = process, address, os.getpid()
        atexit.register(self.close)

    @property
    def address(self) -> str:
        """The path to give to `connect`."""
        return self._address

    @property
    def pid(self) -> int:
        return self._process.pid

    def close(self) -> None:
        """Stop the server. Arrays that clients hold stay readable. Does nothing after a fork."""
        if os.getpid() != self._parent:
            return
        atexit.unregister(self.close)
        self._process.terminate()
        try:
            self._process.wait(_SECONDS_TO_STOP)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        if self._process.returncode:
            clean_up(self._address)

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a server cannot be copied or pickled; pass the service, `connect(server.address)`"
        )

    def __repr__(self) -> str:
        return f"<Server at {self._address}, pid {self.pid}>"


def serve(limit: int | str | None = None, address: Address | None = None) -> Server:
    """Start a server over shared memory, and return once it accepts clients.

    Args:
        limit: the most bytes that it holds; by default the machine's memory.
        address: the path of its Unix socket; by default a new one in the temporary folder.
            If a live server or another file has that path, this is an `OSError`.
    """
    require_shared_memory()
    limit = None if limit is None else parse_bytes(limit, "limit")
    address = address_to_serve(address)
    reading, writing = os.pipe()
    with open(reading, "rb") as pipe:
        try:
            arguments = [list(map(str, sys.path)), limit, address, os.getpid(), writing]
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, json.dumps(arguments)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[writing],
                start_new_session=True,  # Ctrl-C in the terminal is meant for the parent
            )
        finally:
            os.close(writing)
        server = Server(process, address)
        try:
            _check_report(pipe.readline())
        except BaseException:
            server.close()
            raise
    return server


def _check_report(line: bytes) -> None:
    word, _, details = line.strip().partition(b" ")
    if word == b"os":
        raise OSError(*json.loads(details))
    if word == b"error":
        raise decode_error(details)
    if word != b"ready":
        raise ServiceError("the server ended while starting; its error is on standard error")


def _run_child(limit: int | None, address: str, parent: int, pipe: int) -> None:
    def report(line: bytes) -> None:
        with suppress(BrokenPipeError):
            os.write(pipe, line + b"\n")

    try:
        run_server(limit, address, lambda _: report(b"ready"), parent)
    except OSError as error:
        report(b"os " + json.dumps([error.errno, error.strerror, error.filename]).encode())
    except (AllocationError, ValueError) as error:
        report(b"error " + encode_error(error))
