"""A memory allocator for numerical Python. Its API is the names here, and `nballoc.dask`."""

import importlib
from typing import TYPE_CHECKING

from nballoc import jit as _jit  # noqa: F401  (teaches Numba the classes below)
from nballoc.activity.bus import ActivityListener, broadcast, register_listener, unregister_listener
from nballoc.activity.listeners import ChromeTraceListener, LoggingListener
from nballoc.activity.records import (
    AllocatorActivity,
    AutoClusteringActivity,
    JitCompilationActivity,
)
from nballoc.allocators.allocator import Allocator
from nballoc.allocators.arena import Arena
from nballoc.allocators.piece import MemoryPiece
from nballoc.allocators.pool import Pool
from nballoc.allocators.registry import AllocatorRegistry, get_allocator, register_allocator
from nballoc.allocators.stats import AllocatorStats
from nballoc.devices.external import ExternalDevice
from nballoc.devices.host import HostDevice
from nballoc.devices.shared import SharedDevice
from nballoc.errors import (
    AllocationError,
    CorruptionError,
    DoubleFreeError,
    InfeasibleError,
    PlanTimeoutError,
    ReleasedHandleError,
    ServiceError,
    UnknownHandleError,
)
from nballoc.hooks.scopes import install, uninstall, use
from nballoc.kinds import BufferKind

if TYPE_CHECKING:
    from nballoc.planning.assignment.allocation import BufferAllocation
    from nballoc.planning.assignment.assign import assign_buffers
    from nballoc.planning.assignment.assignment import BufferAssignment
    from nballoc.planning.assignment.buffer import Buffer
    from nballoc.planning.io.onnx_graph import buffers_from_onnx
    from nballoc.planning.lifetimes import Lifetimes
    from nballoc.planning.planner import Plan, plan
    from nballoc.planning.recording import record
    from nballoc.planning.replay import Replay, replay
    from nballoc.services.base import Service
    from nballoc.services.client import connect
    from nballoc.services.global_data import GlobalData
    from nballoc.services.local import LocalService
    from nballoc.services.process import serve
    from nballoc.services.records import ServiceStats

__version__ = "0.1.0"

__all__ = [
    "ActivityListener",
    "AllocationError",
    "Allocator",
    "AllocatorActivity",
    "AllocatorRegistry",
    "AllocatorStats",
    "Arena",
    "AutoClusteringActivity",
    "Buffer",
    "BufferAllocation",
    "BufferAssignment",
    "BufferKind",
    "ChromeTraceListener",
    "CorruptionError",
    "DoubleFreeError",
    "ExternalDevice",
    "GlobalData",
    "HostDevice",
    "InfeasibleError",
    "JitCompilationActivity",
    "Lifetimes",
    "LocalService",
    "LoggingListener",
    "MemoryPiece",
    "Plan",
    "PlanTimeoutError",
    "Pool",
    "ReleasedHandleError",
    "Replay",
    "Service",
    "ServiceError",
    "ServiceStats",
    "SharedDevice",
    "UnknownHandleError",
    "assign_buffers",
    "broadcast",
    "buffers_from_onnx",
    "connect",
    "get_allocator",
    "install",
    "plan",
    "record",
    "register_allocator",
    "register_listener",
    "replay",
    "serve",
    "uninstall",
    "unregister_listener",
    "use",
]


# These are imported when they are first used.
_LAZY = {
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
    "GlobalData": "services.global_data",
    "LocalService": "services.local",
    "serve": "services.process",
    "ServiceStats": "services.records",
}


def __getattr__(name: str) -> object:
    if name == "dask":
        return importlib.import_module("nballoc.dask")
    if name not in _LAZY:
        raise AttributeError(f"module 'nballoc' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"nballoc.{_LAZY[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
