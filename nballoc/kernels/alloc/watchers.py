"""Two optional observers of a heap's arrays: the meter, and Python's `tracemalloc`.

The meter finds the most bytes that arrays held at once, without cached blocks or rounding. Each
thread counts for itself and reports in steps, so the peak is exact for one thread, and off by at
most one step for each further thread.
"""

from numba import types

from nballoc.compiler.decorators import routine
from nballoc.compiler.language.atomics import atomic_add
from nballoc.compiler.language.llvm import c_function
from nballoc.kernels.tables import Heap
from nballoc.kernels.threads import this_thread

_STEP = 16 << 10
_PYTHON_DOMAIN = 0  # the one in which Numba's own arrays are traced
_track = c_function("PyTraceMalloc_Track", types.int32, types.uint32, types.int64, types.int64)
_untrack = c_function("PyTraceMalloc_Untrack", types.int32, types.uint32, types.int64)


@routine
def meter(heap: Heap, nbytes: int) -> None:
    """Count an array's bytes, or minus those of one that is gone."""
    thread = this_thread(heap)
    thread.unreported += nbytes
    if heap.meter.nbytes + thread.unreported > heap.meter.peak:
        heap.meter.peak = heap.meter.nbytes + thread.unreported
    if abs(thread.unreported) > _STEP:
        atomic_add(heap.meter, "nbytes", thread.unreported)
        thread.unreported = 0


@routine
def trace(address: int, nbytes: int) -> None:
    """It takes the GIL, as `tracemalloc` does in `malloc`. So hold no lock."""
    _track(_PYTHON_DOMAIN, address, nbytes)


@routine
def untrace(address: int) -> None:
    _untrack(_PYTHON_DOMAIN, address)
