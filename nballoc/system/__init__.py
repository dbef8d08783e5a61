"""Every call of the operating system for memory and threads.

`posix.py` has what both systems share, and `linux.py` and `macos.py` the rest. Kernels call the
routines named here, and the C functions in `posix.py`. Python reserves addresses in `mapping.py`.
"""

import sys

if sys.platform not in ("linux", "darwin") or sys.maxsize < 2**32:
    raise ImportError(f"nballoc needs 64-bit Linux or macOS, and this is {sys.platform}")

from nballoc.system import posix

if sys.platform == "linux":
    from nballoc.system import linux as _native
else:
    from nballoc.system import macos as _native

native, barrier = _native, _native.barrier
commit, decommit, discard = _native.commit, _native.decommit, _native.discard
advise_huge_pages = _native.advise_huge_pages
resident_bytes, is_resident = _native.resident_bytes, _native.is_resident
clock, pause, sleep = posix.clock, posix.pause, posix.sleep
start_thread, thread_record = posix.start_thread, posix.thread_record
