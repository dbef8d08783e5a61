"""`Allocator`: exact, repeatable placement on any device."""

from nballoc.allocators.failures import error_for
from nballoc.allocators.piece import MemoryPiece
from nballoc.allocators.piece_allocator import PieceAllocator
from nballoc.devices.base import Device
from nballoc.devices.external import ExternalDevice
from nballoc.devices.host import HostDevice
from nballoc.kernels import failures
from nballoc.kernels.admin import maintenance
from nballoc.units import parse_bytes, require_type, round_up


class Allocator(PieceAllocator):
    """Searches, splits and coalesces at once, so the same calls always give the same offsets.

    Args:
        size: bytes to obtain from the device at the start.
        step: the device grows by whole multiples of this.
        alignment: a power of two, which holds for every absolute address.
        policy: "best_fit" takes the smallest gap that fits, the lowest of equals. "good_fit"
            takes constant time, at some cost in fragmentation.
        limit: the most that the device may grow to; by default the machine's memory.
        device: where the bytes live; by default a new `HostDevice`.
        debug: poison freed memory, check the padding at `free`, and list leaks at `close`.
        name: shown in messages and reports.

    Byte counts may be text such as "256 MiB".
    """

    def __init__(
        self,
        size: int | str = 0,
        step: int | str = 128 * 2**20,
        alignment: int | str = 256,
        *,
        policy: str = "best_fit",
        limit: int | str | None = None,
        device: Device | None = None,
        debug: bool = False,
        name: str | None = None,
    ) -> None:
        size, step = parse_bytes(size, "size"), parse_bytes(step, "step")
        if step == 0:
            raise ValueError("step must be positive; to forbid growth, set `throw_at_reallocation`")
        if policy not in ("best_fit", "good_fit"):
            raise ValueError(f"policy must be 'best_fit' or 'good_fit', got {policy!r}")
        if limit is not None and size > parse_bytes(limit, "limit"):
            raise ValueError(f"size ({size} bytes) must not be above limit ({limit})")
        device = HostDevice() if device is None else device
        require_type(device, Device, "device must be a device, such as ExternalDevice(obj)")
        if debug and device.kind == "cuda":
            raise error_for(failures.NO_BYTES)
        settings: dict[str, int] = {"best_fit": policy == "best_fit", "debug": bool(debug)}
        super().__init__(device, limit, alignment, step, name, settings)
        if size:
            is_near_limit = self._limit < size < self._limit + self._alignment
            try:
                self._grow_to(self._limit if is_near_limit else size)
            except BaseException:
                self.close()
                raise

    @property
    def policy(self) -> str:
        return "best_fit" if self._heap["best_fit"] else "good_fit"

    @property
    def device(self) -> Device:
        return self._storage.device

    @property
    def device_id(self) -> tuple[str, int]:
        """The device's `(kind, index)`, such as `("cpu", 0)`."""
        return self.device.kind, self.device.index

    @property
    def throw_at_reallocation(self) -> bool:
        """When true, a request that needs growth raises `AllocationError` instead."""
        return not self._heap["growth.is_allowed"]

    @throw_at_reallocation.setter
    def throw_at_reallocation(self, value: bool) -> None:
        self._heap["growth.is_allowed"] = not value

    def reserve(self, nbytes: int | str) -> None:
        """Grow to at least `nbytes`, then `clear()`. If it cannot grow, nothing is freed."""
        self._grow_to(parse_bytes(nbytes, "nbytes"))
        self.clear()

    def _grow_to(self, nbytes: int) -> None:
        size = round_up(nbytes, self._alignment) if nbytes <= self._limit else nbytes
        self._call(maintenance.reserve, size, fails_with_zero=True)

    def memory(self) -> MemoryPiece:
        """A piece over all `size` bytes of the device. It cannot be freed."""
        return self.piece(self._call(maintenance.expose, fails_with_zero=True))

    def compact(self) -> int:
        """Slide the pieces that have no view down so that gaps merge. Returns the bytes moved.

        Data and handles survive, and pieces show their new offsets.
        """
        self._require_bytes()
        return self._reporting("compact", self._call(maintenance.compact))

    def _how_to_grow(self) -> str:
        if isinstance(self.device, ExternalDevice) and not self._heap["growth.is_capped"]:
            return "give the device a larger buffer"
        return super()._how_to_grow()

    def _how_to_defragment(self) -> str:
        if not self._heap["has_bytes"]:
            return super()._how_to_defragment()
        return f"Call `compact()`, ask for less at once, or {self._how_to_grow()}"
