"""The on-disk cache of compiled kernels.

Numba's own cache watches only the file that defines a function, so it would serve a kernel
with an old copy of its callees inlined. This one names each file after every source that can
be inlined, and treats a cache that cannot be read or written as empty.
"""

import functools
import hashlib
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from numba.core import caching, config
from numba.core.registry import cpu_target

_PACKAGE = Path(__file__).parent.parent


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:12]


@functools.cache
def source_digest(*names: str) -> str:
    """Names the code in these files and folders of the package, with all their subfolders."""
    places = [_PACKAGE / name for name in names]
    files = [file for each in places for file in (each.rglob("*.py") if each.is_dir() else [each])]
    return _digest(*(file.read_bytes() for file in sorted(files)))


# What any kernel may inline, besides the rest of its own folder.
KERNEL_SOURCES = ("kinds.py", "units.py", "compiler", "system", "kernels")


class _ReadOnlyInstall(caching.CacheImpl._locator_classes[1]):
    """The `__pycache__` beside the source, which Numba would not even read unless it can write."""

    def ensure_cache_path(self) -> None:
        pass


class _DigestNamedFiles(caching.CompileResultCacheImpl):
    _locator_classes = (*caching.CacheImpl._locator_classes, _ReadOnlyInstall)

    def __init__(self, function: Callable[..., Any]) -> None:
        package, _, inside = function.__module__.partition(".")
        own = inside.partition(".")[0] if package == "nballoc" else "kernels"
        self._sources = source_digest(*KERNEL_SOURCES), source_digest(own)
        super().__init__(function)

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        machine = cpu_target.target_context.codegen().magic_tuple()
        digest = _digest(repr((self._sources, machine, config.BOUNDSCHECK, config.OPT)).encode())
        return super().get_filename_base(f"{fullname}-{digest}", abiflags)


class _KernelCache(caching.FunctionCache):
    _impl_class = _DigestNamedFiles

    def _guard_against_spurious_io_errors(self) -> AbstractContextManager[None]:
        return suppress(Exception)  # a full disk or a damaged file only costs a compilation


def cache_for(function: Callable[..., Any]) -> Any:
    """The cache for one kernel; one that keeps nothing where Numba finds no folder."""
    try:
        return _KernelCache(function)
    except (RuntimeError, OSError):
        return caching.NullCache()
