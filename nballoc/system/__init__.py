"""Every call of the operating system for memory and threads.

Kernels see only the routines named here. `posix.py` has those that both systems share, and
`linux.py` and `macos.py` the rest. Python reserves addresses through `mapping.py`.
"""

import sys

if sys.platform not in ("linux", "darwin") or sys.maxsize < 2**32:
    raise ImportError(f"nballoc needs 64-bit Linux or macOS, and this is {sys.platform}")

from nballoc.system.posix import clock, commit, pause, sleep, start_thread, thread_record

if sys.platform == "linux":
    from nballoc.system import linux as native
else:
    from nballoc.system import macos as native

barrier, discard = native.barrier, native.discard

__all__ = [
    "barrier",
    "clock",
    "commit",
    "discard",
    "native",
    "pause",
    "sleep",
    "start_thread",
    "thread_record",
]
