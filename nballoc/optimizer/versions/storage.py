"""Keep the versions of a function with `cache=True` beside its entries in Numba's cache."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba.core import caching

_caches: dict[str, Any] = {}  # by `name_of` their functions


def name_of(function: Any) -> str:
    return f"{function.__module__}.{function.__qualname__}:{function.__code__.co_firstlineno}"


def note(cache: Any) -> None:
    if isinstance(cache, caching.FunctionCache):
        _caches[name_of(cache._py_func)] = cache


def load_or_compile(owner: str, name: str, codegen: Any, compile_: Callable[[], Any]) -> Any:
    """The library of a version. Its name has a digest of all the code that goes into it.

    Two processes that save at once can mix up the index, so each file also holds its key.
    """
    cache = _caches.get(owner)
    if cache is None:
        return compile_()
    key, impl = (name, codegen.magic_tuple()), cache._impl
    stamp = cache._cache_file._source_stamp
    files = caching.IndexDataCacheFile(cache.cache_path, f"versions-{impl.filename_base}", stamp)
    with suppress(Exception):  # it is missing or damaged
        stored_key, serialized = files.load(key)
        if stored_key == key:
            return codegen.unserialize_library(serialized)
    library = compile_()
    if not library.has_dynamic_globals:
        with suppress(Exception):  # no folder, or a full disk
            files.save(key, (key, library.serialize_using_object_code()))
    return library
