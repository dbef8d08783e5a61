"""How much more memory this process can obtain before the kernel kills a process for it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nballoc.system import mapping

_PROCESS = Path("/proc/self")
_UNLIMITED = 1 << 62
_KEPT_BACK = 32  # one part in this many of a group's limit is left to its processes


class _Names(NamedTuple):
    limit: str
    usage: str
    caches: tuple[str, ...]  # the lines of memory.stat that count what the kernel can drop


_NAMES = {  # by the type of the file system
    "cgroup2": _Names("memory.max", "memory.current", ("active_file", "inactive_file")),
    "cgroup": _Names(
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


class Headroom:
    """What the machine can spare, and every control group above this process as well."""

    def __init__(self) -> None:
        self._groups: list[tuple[Path, _Names]] = []
        with suppress(OSError, ValueError):
            self._groups.extend(_memory_groups())

    def measure(self) -> int:
        return min([mapping.spare_memory(), *(_spare_in(*group) for group in self._groups)])


def _memory_groups() -> Iterator[tuple[Path, _Names]]:
    """The folder of this process's group, and of each ancestor that is visible from here."""
    paths = {}
    for line in _lines(_PROCESS / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in _lines(_PROCESS / "mountinfo"):
        mount, _, system = line.partition(" - ")
        (root, point), kind = map(_unescaped, mount.split(" ")[3:5]), system.partition(" ")[0]
        if kind in paths and paths[kind].is_relative_to(root):
            own = paths[kind].relative_to(root)
            folders = (point / each for each in (own, *own.parents))
            names = _NAMES[kind]
            yield from ((each, names) for each in folders if (each / names.limit).exists())


def _lines(file: Path) -> list[str]:
    """The paths in these files are bytes, which need not be text in any encoding."""
    return [os.fsdecode(line) for line in file.read_bytes().split(b"\n") if line]


def _unescaped(path: str) -> str:
    """The table of mounts has octal escapes for white space and the backslash."""
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), path)


def _spare_in(folder: Path, names: _Names) -> int:
    with suppress(OSError, ValueError):  # version 2 writes "max" for no limit
        if (limit := int((folder / names.limit).read_bytes())) < _UNLIMITED:
            lines = map(str.split, _lines(folder / "memory.stat"))
            cached = sum(int(value) for name, value in lines if name in names.caches)
            return limit - limit // _KEPT_BACK - int((folder / names.usage).read_bytes()) + cached
    return _UNLIMITED
