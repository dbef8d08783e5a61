"""The on-disk cache of compiled kernels.

Numba's own cache watches only the file that defines a function, so it would serve a kernel
with an old copy of its callees inlined. This one names each file after every source that can
be inlined, and treats a cache that cannot be read or written as empty.
"""

import functools
import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from llvmlite import binding
from numba.core import caching, codegen, config

_PACKAGE = Path(__file__).parents[2]
_KEY = "code"
_circumstances: list[bytes] = []


def compile_for(circumstance: str) -> None:
    """Name something besides the sources that shapes the kernels, before any is compiled."""
    _circumstances.append(circumstance.encode())


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:12]


def _sources_in(place: Path) -> Iterator[Path]:
    if place.suffix == ".py":
        yield place
    elif place.name != "__pycache__" and place.is_dir():  # a cache can hold thousands of files
        for each in place.iterdir():
            yield from _sources_in(each)


@functools.cache
def source_digest(*names: str) -> str:
    """Names the code in these files and folders of the package, with all their subfolders."""
    places = [_PACKAGE / name for name in names]
    files = [file for place in places for file in _sources_in(place)]
    return _digest(*_circumstances, *(file.read_bytes() for file in sorted(files)))


# What any kernel may inline, besides the rest of its own folder.
KERNEL_SOURCES = ("kinds.py", "units.py", "compiler", "system", "kernels")


@functools.cache
def _machine() -> tuple[Any, ...]:
    """What Numba compiles for, found without making its compiler."""
    name, features = config.CPU_NAME, config.CPU_FEATURES
    return (
        binding.get_process_triple(),
        binding.get_host_cpu_name() if name is None else name,
        codegen.get_host_cpu_features() if features is None else features,
        binding.llvm_version_info,
    )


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
        digest = _digest(repr((self._sources, _machine(), config.BOUNDSCHECK, config.OPT)).encode())
        return super().get_filename_base(f"{fullname}-{digest}", abiflags)


class _Cache(caching.FunctionCache):
    _impl_class = _DigestNamedFiles


def load_code(function: Callable[..., Any]) -> tuple[Any, ...] | None:
    with suppress(Exception):  # no folder, or a damaged file
        return tuple(_Cache(function)._cache_file.load(_KEY))
    return None


def save_code(function: Callable[..., Any], code: tuple[Any, ...]) -> None:
    with suppress(Exception):  # no folder, or a full disk
        cache = _Cache(function)
        cache._impl.locator.ensure_cache_path()
        cache._cache_file.save(_KEY, tuple(code))
