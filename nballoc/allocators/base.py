"""What `Allocator`, `Pool` and `Arena` have in common."""

import atexit
import ctypes
import gc
import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, Self

import numpy as np

from nballoc import units
from nballoc.activity import bus
from nballoc.activity.bus import LISTENERS
from nballoc.allocators import failures
from nballoc.allocators.arrays import Array, as_dtype, as_shape, byte_count, check_order, order_of
from nballoc.allocators.events import EventQueue, deliver
from nballoc.allocators.failures import by_serial
from nballoc.allocators.stats import AllocatorStats, list_allocations, list_gaps, plain_blocks
from nballoc.allocators.storage import Storage, storage_for
from nballoc.compiler.runtime.numpy_handler import unhooked
from nballoc.devices.base import Device
from nballoc.errors import AllocationError, CorruptionError
from nballoc.kernels import tables
from nballoc.kernels.admin import checker, maintenance, statistics
from nballoc.kernels.alloc.allocate import TENTATIVE, ZEROED
from nballoc.system import mapping
from nballoc.units import INT64_MAX, as_count, format_bytes, round_up

_LARGEST_ALIGNMENT = 1 << 30


def _living() -> list["BaseAllocator"]:
    return [each for reference in by_serial.valuerefs() if (each := reference()) is not None]


def _abandon(storage: Storage, serial: int, queue: EventQueue) -> None:
    if storage.heap["identity"] != serial:  # `reap` was quicker, and the heap has a new allocator
        return
    queue.collect()
    lost = failures.describe_lost_error(storage.heap)
    storage.let_go()
    if lost:
        warnings.warn(lost, RuntimeWarning, stacklevel=1)


@atexit.register
def _report_lost_errors() -> None:
    for allocator in _living():
        if lost := failures.describe_lost_error(allocator._heap):
            warnings.warn(lost, RuntimeWarning, stacklevel=1)


def _deliver_for_all() -> None:
    for allocator in _living():
        allocator._events.collect()
    deliver()


bus.backlogs.append(_deliver_for_all)


class BaseAllocator(ctypes.Structure):
    """Its base class has no fields. It is there for its buffer interface: Numba's dispatcher
    caches the type of any buffer, and works out that of other objects anew on every call.
    """

    __slots__ = ("__dict__", "__weakref__", "_address", "_serial")  # slots are faster to read
    __hash__ = object.__hash__
    _how_to_free = "Free some arrays or pieces"
    _limit_name = "`limit`"  # as its user has given it

    def __init__(
        self,
        device: Device,
        limit: Any,
        alignment: Any,
        step: int,
        name: Any,
        settings: dict[str, int],
    ) -> None:
        alignment = units.as_alignment(alignment)
        if alignment > _LARGEST_ALIGNMENT:
            raise ValueError(f"alignment must be at most 1 GiB, got {alignment}")
        units.require_type(name, str | None, "name must be a string")
        limit = None if limit is None else units.parse_bytes(limit, "limit")
        step = round_up(min(step, INT64_MAX // 2), alignment)
        growth = {
            "growth.step": step,
            "growth.is_allowed": 1,
            "growth.is_capped": limit is not None,
        }
        storage = storage_for(self, device, limit, alignment, settings | growth)
        self._storage, self._heap = storage, storage.heap
        self._address, self._serial = storage.address, storage.serial
        self._base, self._limit = int(self._heap["base"]), int(self._heap["limit"])
        self._alignment = alignment
        self._is_capped = limit is not None or not self._heap["page_map"]
        self._name = f"{type(self).__name__.lower()}-{self._serial}" if name is None else name
        self._events = EventQueue(self._address, self._name)
        weakref.finalize(self, _abandon, storage, self._serial, self._events).atexit = False
        by_serial[self._serial] = self

    @property
    def name(self) -> str:
        return self._name

    @property
    def alignment(self) -> int:
        return self._alignment

    @property
    def limit(self) -> int:
        """The most bytes that this allocator will ever hold."""
        return self._limit

    @property
    def closed(self) -> bool:
        return bool(self._heap["serial"] != self._serial)

    def aligned_size(self, nbytes: int) -> int:
        """`nbytes`, rounded up to the alignment."""
        size = round_up(as_count(nbytes, "nbytes"), self._alignment)
        if size > INT64_MAX:
            raise failures.too_big()
        return size

    def capacity(self, count: int, dtype: Any) -> int:
        """The bytes of `count` items, rounded up to the alignment."""
        return self.aligned_size(byte_count((as_count(count, "count"),), as_dtype(dtype)))

    def empty(self, shape: Any, dtype: Any = np.float64, order: str = "C") -> Array:
        """Like `np.empty`."""
        return self._array(shape, dtype, order, 0)

    def zeros(self, shape: Any, dtype: Any = np.float64, order: str = "C") -> Array:
        """Like `np.zeros`."""
        return self._array(shape, dtype, order, ZEROED)

    def empty_like(self, array: Any, dtype: Any = None) -> Array:
        """Like `np.empty_like`: in Fortran order if `array` is, and else in C order."""
        return self._array_like(np.asarray(array), dtype, 0)

    def zeros_like(self, array: Any, dtype: Any = None) -> Array:
        """Like `np.zeros_like`: in Fortran order if `array` is, and else in C order."""
        return self._array_like(np.asarray(array), dtype, ZEROED)

    def _array_like(self, array: Array, dtype: Any, flags: int) -> Array:
        dtype = array.dtype if dtype is None else dtype
        return self._array(array.shape, dtype, order_of(array), flags)

    def _array(self, shape: Any, dtype: Any, order: Any, flags: int) -> Array:
        shape, dtype = as_shape(shape), as_dtype(dtype)
        check_order(order)
        nbytes = byte_count(shape, dtype)
        memory = self._memory(nbytes, flags | TENTATIVE)
        if memory is None:
            gc.collect()  # arrays in reference cycles may be all that stands in the way
            memory = self._memory(nbytes, flags)
        if memory is None:
            raise self._failure()
        if LISTENERS:
            self._deliver()
        return np.ndarray(shape, dtype, memory, 0, None, order)

    def _memory(self, nbytes: int, flags: int) -> Any:
        """A buffer for a new array, or None with a failure noted."""
        raise NotImplementedError

    @property
    @unhooked
    def gaps(self) -> Array:
        """The free blocks in address order, with `offset` and `size`. A copy."""
        return list_gaps(self._blocks())

    @property
    @unhooked
    def allocations(self) -> Array:
        """The allocations in address order. A copy.

        The fields are `offset`, `size`, `nbytes`, `kind`, and `handle`, which is 0 for an array.
        An arena lists each run of a thread's stack as one allocation.
        """
        return list_allocations(self._blocks(), self._alignment)

    def _blocks(self) -> Array:
        """A copy of every block, with its own row in `parent`."""
        count = int(self._heap["row_count"])
        while True:
            blocks = np.empty(count + count // 8, tables.BLOCK)
            count = self._call(statistics.copy_blocks, blocks.ctypes.data, len(blocks))
            if count <= len(blocks):
                return plain_blocks(blocks[:count])

    @unhooked
    def stats(self) -> AllocatorStats:
        """Count the blocks. Other threads wait meanwhile; the time grows with the blocks."""
        counts = np.zeros(1, statistics.COUNTS)
        self._call(statistics.count_blocks, counts.ctypes.data)
        return AllocatorStats._from_counts(counts)

    def check(self) -> None:
        """Recount every invariant. Raises `CorruptionError`, naming a rule that is broken."""
        rule = self._call(checker.broken_rule)
        if rule != checker.SOUND:
            raise CorruptionError(f"{self._name} breaks the rule of {checker.RULES[rule]}")

    def trim(self) -> int:
        """Give every whole free page back to the operating system. Returns the bytes."""
        return self._reporting("trim", self._call(maintenance.trim))

    def owns(self, array: Any) -> bool:
        """Whether the array's data lies in this allocator."""
        if self._storage.region is None or not isinstance(array, np.ndarray):
            return False
        offset: int = array.__array_interface__["data"][0] - self._base
        is_inside = 0 <= offset < max(self._heap["growth.span"], 1)
        return is_inside and not self._storage.is_inherited(offset)

    def raise_if_failed(self) -> None:
        """Raise, once, the first error that was lost on a `prange` worker."""
        self._deliver()
        if error := failures.take_lost_error(self._heap):
            raise error

    def close(self) -> None:
        """Free the memory. Arrays that are still alive stay valid."""
        self._storage.close()
        self._deliver()

    def __enter__(self) -> Self:
        self._require_open()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close()
        self._raise_lost_error(error)

    def _raise_lost_error(self, error: BaseException | None) -> None:
        """Raise what Numba has dropped on a worker, or has wrapped on the calling thread."""
        self.raise_if_failed()
        if isinstance(error, SystemError) and isinstance(error.__cause__, MemoryError):
            raise error.__cause__ from None

    @contextmanager
    def _raising_lost_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._raise_lost_error(error)
            raise
        self.raise_if_failed()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"{self._name} cannot be copied or pickled; make one in each process, "
            "and pass it to a cached function as an argument"
        )

    def __repr__(self) -> str:
        title = f"{type(self).__name__} {self._name!r}"
        if self.closed:
            return f"<{title}, closed>"
        stats = self.stats()
        return (
            f"<{title}: {format_bytes(stats.used_bytes)} used in {stats.allocation_count:,} "
            f"blocks, size {format_bytes(stats.size)}, limit {self._limit_text()}>"
        )

    def _limit_text(self) -> str:
        return format_bytes(self._limit)

    def _explain(self, error: AllocationError, live: int) -> str:
        """The figures and the advice for a request that this allocator has failed."""
        if error.cause == "system":
            advice = mapping.explain_refusal(error.requested)
        elif error.cause == "growth disabled":
            advice = error._general_advice()
        elif error.cause == "limit":
            advice = f"{self._how_to_free}, or {self._how_to_grow()}."
        else:
            advice = f"Enough bytes are free, but not in one gap. {self._how_to_defragment()}."
        return f"{format_bytes(live)} live, {self._figures(error)}. {advice}"

    def _figures(self, error: AllocationError) -> str:
        return error._figures()

    def _how_to_grow(self) -> str:
        return f"raise {self._limit_name}"

    def _how_to_defragment(self) -> str:
        return f"Ask for less at once, or {self._how_to_grow()}"

    @unhooked
    def _repr_html_(self) -> str:
        from nballoc.allocators.displays import allocator_html

        return allocator_html(self)

    @unhooked
    def plot(self, ax: Any = None) -> Any:
        """Draw the memory map on `ax`, or on a new figure. Returns the Matplotlib Axes.

        Needs the extra `plot`.
        """
        from nballoc.allocators.displays import plot_allocator

        return plot_allocator(self, ax)

    def _require_open(self) -> None:
        if self.closed:
            raise failures.closed()
        self._deliver()

    def _call(self, routine: Any, *args: int, fails_with_zero: bool = False) -> int:
        """Run a routine on the whole heap, which gives -1 if that is closed."""
        outcome: int = routine(self._address, self._serial, *args)
        if outcome == -1:
            raise failures.closed()
        if outcome == 0 and fails_with_zero:
            raise self._failure()
        self._deliver()
        return outcome

    def _failure(self) -> Exception:
        """The error of the call that has just failed, read before a listener can fail too."""
        error = failures.last_error()
        self._deliver()
        return error

    def _deliver(self) -> None:
        if LISTENERS:
            self._events.collect()
            deliver()

    def _reporting(self, event: str, nbytes: int) -> int:
        self._events.add(event, nbytes)
        deliver()
        return nbytes
