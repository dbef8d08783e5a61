"""Unix socket addresses: who may use one, and when one may be taken over."""

import errno
import os
import secrets
import socket
import stat
import struct
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeAlias

from nballoc import system
from nballoc.units import require_type

Address: TypeAlias = str | os.PathLike[str]
_CREDENTIALS = struct.Struct("iII")  # process, user, group
_LONGEST_PATH = 107


def as_address(address: Address) -> str:
    rule = "address must be a path, such as `server.address`"
    require_type(address, str | bytes | os.PathLike, rule)
    return os.path.abspath(os.fsdecode(address))


def address_to_serve(address: Address | None) -> str:
    """The given address, or else a new one."""
    if address is None:
        name = f"nballoc-{secrets.token_hex(6)}.sock"
        address = os.path.join(tempfile.gettempdir(), name)
        return address if _fits(address) else os.path.join("/tmp", name)
    if not _fits(address := as_address(address)):
        reason = f"a socket's path can have at most {_LONGEST_PATH} bytes"
        raise OSError(errno.ENAMETOOLONG, reason, address)
    return address


def _fits(address: str) -> bool:
    return len(os.fsencode(address)) <= _LONGEST_PATH


def is_same_user(peer: socket.socket) -> bool:
    credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(credentials)[1] == os.geteuid())


@contextmanager
def listening(address: str) -> Iterator[socket.socket]:
    """A non-blocking listener. It replaces a dead server's socket, and nothing else."""
    with socket.socket(socket.AF_UNIX) as listener:
        os.fchmod(listener.fileno(), 0o600)  # `bind` gives the file this mode
        with _locking_folder_of(address):
            _remove_if_stale(address)
            try:
                listener.bind(address)
            except OSError as error:
                raise OSError(error.errno, error.strerror, address) from None
            listener.listen(socket.SOMAXCONN)
            ours = os.lstat(address)
        try:
            listener.setblocking(False)
            yield listener
        finally:
            with suppress(OSError):
                if os.path.samestat(ours, os.lstat(address)):
                    os.unlink(address)


def clean_up(address: str) -> None:
    """Remove what a killed server has left."""
    with _locking_folder_of(address), suppress(OSError):
        _remove_if_stale(address)


def _remove_if_stale(address: str) -> None:
    with suppress(FileNotFoundError), socket.socket(socket.AF_UNIX) as probe:
        if stat.S_ISSOCK(os.lstat(address).st_mode):
            probe.setblocking(False)
            if probe.connect_ex(address) == errno.ECONNREFUSED:
                os.unlink(address)


@contextmanager
def _locking_folder_of(address: str) -> Iterator[None]:
    """Lock the folder, since a socket between `bind` and `listen` looks stale to a rival.

    Anyone can hold that lock, so after a second this goes on without it.
    """
    with ExitStack() as stack:
        with suppress(OSError):
            folder = os.open(os.path.dirname(address), os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, folder)
            for _ in range(100):
                with suppress(BlockingIOError):
                    system.native.lock_file(folder)
                    break
                time.sleep(0.01)
        yield
