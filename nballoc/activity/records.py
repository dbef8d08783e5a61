"""The activities that nballoc reports."""

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class JitCompilationActivity:
    """Numba has compiled a function. Loading one from its cache is no compilation."""

    name: str
    signature: str
    compile_count: int
    """Of this function, over all its signatures, while there was a listener."""
    compile_time_us: int
    """Including the functions that it calls, if those had to be compiled for it."""
    cumulative_compile_time_us: int
    """Over those `compile_count` compilations."""

    _start_us: ClassVar[int | None] = None  # by `perf_counter`; set on those that nballoc has timed


@dataclass(frozen=True)
class AutoClusteringActivity:
    """`assign_buffers` has grouped buffers into allocations."""

    clusters: tuple[tuple[str, ...], ...]
    """The names of the buffers in each allocation that holds more than one."""
    clustered_count: int
    unclustered_count: int
    """The buffers that have an allocation to themselves, or none."""


@dataclass(frozen=True)
class AllocatorActivity:
    """An allocator's "grow", "trim", "compact" or "failure"."""

    allocator_name: str
    event: str
    nbytes: int
    """The bytes that were added, given back, moved or asked for."""
