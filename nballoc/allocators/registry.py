"""Allocators by name and priority."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib import metadata
from typing import Any, TypeVar, overload

from nballoc._locks import Mutex
from nballoc.allocators.allocator import Allocator
from nballoc.allocators.base import BaseAllocator
from nballoc.allocators.pool import Pool
from nballoc.units import as_count, require_type

_T = TypeVar("_T")
_ENTRY_POINT_GROUP = "nballoc.allocators"
_ENVIRONMENT_VARIABLE = "NBALLOC_ALLOCATOR"


@dataclass
class _Entry:
    name: str
    priority: int
    source: Any
    allocator: Any = None
    mutex: Mutex = field(default_factory=Mutex)

    def get(self) -> Any:
        return self.mutex.run(self._make_once) if callable(self.source) else self.source

    def _make_once(self) -> Any:
        if self.allocator is None or getattr(self.allocator, "closed", False):
            self.allocator = self.source()
        if self.allocator is None:
            raise TypeError(f"the factory of allocator {self.name!r} returned None")
        return self.allocator

    def describe(self) -> str:
        """Never runs a factory."""
        made = self.allocator if callable(self.source) else self.source
        return "made on first use" if made is None else repr(made)


class AllocatorRegistry:
    """A table of allocators. `AllocatorRegistry.default()` is the one that nballoc itself uses."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, int], _Entry] = {}

    @staticmethod
    def default() -> "AllocatorRegistry":
        return _DEFAULT

    @overload
    def register(self, name: str, priority: int) -> Callable[[_T], _T]: ...
    @overload
    def register(self, name: str, priority: int, allocator_or_factory: _T) -> _T: ...
    def register(self, name: str, priority: int, allocator_or_factory: Any = None) -> Any:
        """Add an allocator, or a factory that makes it on first use. Returns what it was given.

        Without the third argument this is a decorator. A factory runs again only if its
        allocator has been closed.
        """
        require_type(name, str, "an allocator's name must be a string")
        if not name:
            raise ValueError("an allocator's name must not be empty")
        priority = as_count(priority, "priority")
        if allocator_or_factory is None:
            return partial(self.register, name, priority)
        entry = _Entry(name, priority, allocator_or_factory)
        if self._entries.setdefault((name, priority), entry) is not entry:
            raise ValueError(f"allocator {name!r} is already registered at priority {priority}")
        return allocator_or_factory

    def get(self, name: str | None = None) -> Any:
        """The allocator of highest priority, among those called `name` if that is given.

        The first registered wins ties. An unknown name is a `KeyError`.
        """
        entries = list(self._entries.values())
        matches = [entry for entry in entries if name in (None, entry.name)]
        if not matches:
            known = ", ".join(sorted({entry.name for entry in entries})) or "none"
            wanted = "at all" if name is None else f"as {name!r}"
            raise KeyError(f"no allocator is registered {wanted}; known names: {known}")
        return max(matches, key=lambda entry: entry.priority).get()

    def __repr__(self) -> str:
        listed = ", ".join(f"{name} at {priority}" for name, priority in self._entries)
        return f"<AllocatorRegistry: {listed or 'empty'}>"

    def _repr_html_(self) -> str:
        from nballoc.display import markup

        entries = sorted(self._entries.values(), key=lambda entry: -entry.priority)
        rows = [(entry.name, str(entry.priority), entry.describe()) for entry in entries]
        listing = markup.table(("name", "priority", "allocator"), rows)
        return markup.card("AllocatorRegistry", "", {}, listing if rows else markup.note("Empty."))


class _DefaultRegistry(AllocatorRegistry):
    """Also has the built-in allocators and those of other packages, and obeys the environment."""

    def __init__(self) -> None:
        super().__init__()
        self._loading = Mutex()
        self._has_plugins = False
        self.register("pool", 100, partial(Pool, name="pool"))
        self.register("good_fit", 50, partial(Allocator, policy="good_fit", name="good_fit"))
        self.register("best_fit", 10, partial(Allocator, name="best_fit"))

    def get(self, name: str | None = None) -> Any:
        self._require_plugins()
        return super().get(os.environ.get(_ENVIRONMENT_VARIABLE) or None if name is None else name)

    def _repr_html_(self) -> str:
        self._require_plugins()
        return super()._repr_html_()

    def _require_plugins(self) -> None:
        if not (self._has_plugins or self._loading.is_held_here):  # a plugin may call `get`
            self._loading.run(self._load_plugins)

    def _load_plugins(self) -> None:
        if self._has_plugins:
            return
        for point in metadata.entry_points(group=_ENTRY_POINT_GROUP):
            try:
                self._load_plugin(point)
            except Exception as error:
                message = f"cannot load the allocator plugin {point.name!r}: {error!r}"
                warnings.warn(message, RuntimeWarning, stacklevel=5)
        self._has_plugins = True

    def _load_plugin(self, point: metadata.EntryPoint) -> None:
        """A module registers what it likes as it is imported. An object gets the point's name."""
        target = point.load()
        is_known = any(entry.source is target for entry in list(self._entries.values()))
        if not is_known and (callable(target) or isinstance(target, BaseAllocator)):
            self.register(point.name, getattr(target, "priority", 0), target)


_DEFAULT = _DefaultRegistry()

register_allocator = _DEFAULT.register
get_allocator = _DEFAULT.get
