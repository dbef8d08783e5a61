"""A memory allocator for numerical Python. Its API is the names here, and `nballoc.dask`.

PYTEST_DONT_REWRITE: without this word, pytest warns if the package was imported before it started.
"""

import importlib
from typing import TYPE_CHECKING, Any

from nballoc import jit as _jit  # noqa: F401  (teaches Numba the classes below)
from nballoc.activity.bus import (
    ActivityListener as ActivityListener,
    broadcast as broadcast,
    register_listener as register_listener,
    unregister_listener as unregister_listener,
)
from nballoc.activity.listeners import (
    ChromeTraceListener as ChromeTraceListener,
    LoggingListener as LoggingListener,
)
from nballoc.activity.records import (
    AllocatorActivity as AllocatorActivity,
    AutoClusteringActivity as AutoClusteringActivity,
    JitCompilationActivity as JitCompilationActivity,
)
from nballoc.allocators.allocator import Allocator as Allocator
from nballoc.allocators.arena import Arena as Arena
from nballoc.allocators.piece import MemoryPiece as MemoryPiece
from nballoc.allocators.pool import Pool as Pool
from nballoc.allocators.registry import (
    AllocatorRegistry as AllocatorRegistry,
    get_allocator as get_allocator,
    register_allocator as register_allocator,
)
from nballoc.allocators.stats import AllocatorStats as AllocatorStats
from nballoc.devices.external import ExternalDevice as ExternalDevice
from nballoc.devices.host import HostDevice as HostDevice
from nballoc.devices.shared import SharedDevice as SharedDevice
from nballoc.errors import (
    AllocationError as AllocationError,
    CorruptionError as CorruptionError,
    DoubleFreeError as DoubleFreeError,
    HeapAllocationError as HeapAllocationError,
    InfeasibleError as InfeasibleError,
    PlanTimeoutError as PlanTimeoutError,
    ReleasedHandleError as ReleasedHandleError,
    ServiceError as ServiceError,
    UnknownHandleError as UnknownHandleError,
)
from nballoc.hooks.scopes import install as install, uninstall as uninstall, use as use
from nballoc.kinds import BufferKind as BufferKind

if TYPE_CHECKING:
    from numba import prange as prange

    from nballoc.optimizer.decorator import njit as njit
    from nballoc.optimizer.explain import explain as explain
    from nballoc.optimizer.explanation import Explanation as Explanation, Site as Site
    from nballoc.planning.assignment.allocation import BufferAllocation as BufferAllocation
    from nballoc.planning.assignment.assign import assign_buffers as assign_buffers
    from nballoc.planning.assignment.assignment import BufferAssignment as BufferAssignment
    from nballoc.planning.assignment.buffer import Buffer as Buffer
    from nballoc.planning.io.onnx_graph import buffers_from_onnx as buffers_from_onnx
    from nballoc.planning.lifetimes import Lifetimes as Lifetimes
    from nballoc.planning.planner import Plan as Plan, plan as plan
    from nballoc.planning.recording import record as record
    from nballoc.planning.replay import Replay as Replay, replay as replay
    from nballoc.profiling.profile import Profile as Profile, profile as profile
    from nballoc.profiling.records import ProfileLine as ProfileLine
    from nballoc.services.base import GlobalData as GlobalData, Service as Service
    from nballoc.services.client import connect as connect
    from nballoc.services.process import serve as serve
    from nballoc.services.records import ServiceStats as ServiceStats
    from nballoc.services.store import LocalService as LocalService

__version__ = "0.1.0"


# These are imported when they are first used.
_LAZY = {
    "profile": "profiling.profile",
    "Profile": "profiling.profile",
    "ProfileLine": "profiling.records",
    "njit": "optimizer.decorator",
    "prange": "optimizer.decorator",
    "explain": "optimizer.explain",
    "Explanation": "optimizer.explanation",
    "Site": "optimizer.explanation",
    "BufferAllocation": "planning.assignment.allocation",
    "assign_buffers": "planning.assignment.assign",
    "BufferAssignment": "planning.assignment.assignment",
    "Buffer": "planning.assignment.buffer",
    "Lifetimes": "planning.lifetimes",
    "buffers_from_onnx": "planning.io.onnx_graph",
    "Plan": "planning.planner",
    "plan": "planning.planner",
    "record": "planning.recording",
    "Replay": "planning.replay",
    "replay": "planning.replay",
    "Service": "services.base",
    "connect": "services.client",
    "GlobalData": "services.base",
    "LocalService": "services.store",
    "serve": "services.process",
    "ServiceStats": "services.records",
}
_LOADED = [k for k, v in globals().items() if getattr(v, "__module__", "").startswith("nballoc.")]
__all__ = sorted([*_LOADED, *_LAZY])


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext nballoc` calls this, and gets the magic `%%nballoc`."""
    importlib.import_module("nballoc.profiling.magic").register(shell)


def __getattr__(name: str) -> object:
    if name == "dask":
        return importlib.import_module("nballoc.dask")
    if name not in _LAZY:
        raise AttributeError(f"module 'nballoc' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"nballoc.{_LAZY[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
