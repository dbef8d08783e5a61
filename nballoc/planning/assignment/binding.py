"""`BoundBuffers`: an assignment as real arrays, and the checks of the values that go into them."""

import bisect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from nballoc.allocators.arrays import BYTE, Array, raw_bytes
from nballoc.allocators.base import BaseAllocator
from nballoc.display.style import counted
from nballoc.planning.assignment.allocation import BufferAllocation
from nballoc.planning.assignment.buffer import Buffer
from nballoc.planning.assignment.groups import Group
from nballoc.units import format_bytes

Parameters: TypeAlias = Mapping[str, Any] | Sequence[Any]
_NAMES_LISTED = 5


class BoundBuffers(Mapping[str, Array]):
    """The array of each buffer, by name. `BufferAssignment.bind` alone makes these objects.

    An allocation is freed when this mapping and the last array in that allocation have died.
    """

    __slots__ = ("__weakref__", "_arrays", "_ends", "_nbytes", "_parameters", "_starts", "_targets")
    __hash__ = object.__hash__
    __eq__ = object.__eq__  # arrays have no truth value to compare mappings by

    def __init__(
        self,
        buffers: Sequence[Buffer],
        allocations: Sequence[BufferAllocation],
        external: Sequence[Group],
        allocator: BaseAllocator,
        parameters: Parameters | None,
        constants: Mapping[str, Any] | None,
    ) -> None:
        inputs = [each for each in allocations if each.is_entry_computation_parameter]
        self._parameters = _roots([each._groups[0] for each in inputs])
        fixed = _roots([*external, *(each._groups[0] for each in allocations if each.is_constant)])
        values = _checked_values(parameters, self._parameters, "parameter")
        values |= _checked_values(constants, fixed, "constant")

        blocks = _allocate(allocator, allocations)
        arrays = {}
        for allocation, block in zip(allocations, blocks, strict=True):
            first = allocation._groups[0]
            if first.is_given:
                _fill(block, first.root, values[first.root.name])
            memory = _readonly(block) if allocation.is_readonly else block
            for group in allocation._groups:
                arrays.update(_views(group, memory))
        for group in external:
            arrays.update(_borrowed(group, values[group.root.name]))

        self._arrays = {each.name: arrays[each.name] for each in buffers}
        self._nbytes = sum(each.size for each in allocations)
        self._targets = [blocks[each.index] for each in inputs]
        bounds = sorted(_bounds(block) for block in self._targets if block.size)
        self._starts, self._ends = [each[0] for each in bounds], [each[1] for each in bounds]

    def load(self, parameters: Parameters) -> None:
        """Refill every parameter for the next run, in place. After an error none has changed.

        The values may be arrays of this mapping, such as the outputs of the last run.
        """
        values = _checked_values(parameters, self._parameters, "parameter").values()
        sources = [
            self._set_aside(value) if self._is_at_risk(value, target) else value
            for value, target in zip(values, self._targets, strict=True)
        ]
        for fill in zip(self._targets, self._parameters.values(), sources, strict=True):
            _fill(*fill)

    def _is_at_risk(self, value: Array, target: Array) -> bool:
        """Whether filling the parameters could overwrite `value` before it is read."""
        start, end = _bounds(value)
        at = bisect.bisect_right(self._ends, start)
        if at == len(self._starts) or self._starts[at] >= end:
            return False
        return not (value.flags.c_contiguous and (start, end) == _bounds(target))

    @staticmethod
    def _set_aside(value: Array) -> Array:
        """A copy in Python's own memory, because NumPy's may come from the same allocator."""
        return np.ndarray(value.shape, value.dtype, value.tobytes())

    def __getitem__(self, name: str) -> Array:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __reduce__(self) -> NoReturn:
        raise TypeError("bound buffers cannot be copied or pickled; bind the assignment again")

    def __repr__(self) -> str:
        return f"<BoundBuffers: {counted(len(self), 'array')} in {format_bytes(self._nbytes)}>"


def _roots(groups: Sequence[Group]) -> dict[str, Buffer]:
    return {group.root.name: group.root for group in groups}


def _allocate(allocator: BaseAllocator, allocations: Sequence[BufferAllocation]) -> list[Array]:
    """Aligned bytes for each allocation: for all of them, or for none."""
    blocks: list[Array] = []
    try:
        for each in allocations:
            blocks.append(_aligned_bytes(allocator, each.size, each._alignment))
    except BaseException:
        blocks.clear()  # or else the traceback would keep them
        raise
    return blocks


def _aligned_bytes(allocator: BaseAllocator, size: int, alignment: int) -> Array:
    block = allocator.empty(size + max(alignment - allocator.alignment, 0), BYTE)
    return np.ndarray(size, BYTE, block, min(-block.ctypes.data % alignment, block.size - size))


def _fill(block: Array, buffer: Buffer, value: Array) -> None:
    shape, dtype = buffer._layout or (value.shape, value.dtype)
    np.ndarray(shape, dtype, block)[...] = value


def _views(group: Group, memory: Array) -> dict[str, Array]:
    return {
        each.name: np.ndarray(each.shape, each.dtype, memory, group.offset)
        for each in group.members
    }


def _borrowed(group: Group, value: Array) -> dict[str, Array]:
    """Read-only arrays over the caller's constant; over a copy only where no view would do."""
    root = group.root
    is_array = root._layout is not None
    if is_array and value.dtype != root.dtype:
        value = value.astype(root.dtype, order="C")
    if is_array and len(group.members) == 1:
        skip = value.ctypes.data - _bounds(value)[0]
        memory = _readonly(value)
        strides = value.strides if value.size else None
        return {root.name: np.ndarray(root.shape, root.dtype, memory, skip, strides)}
    alignment = max(each.dtype.alignment for each in group.members)
    if not value.flags.c_contiguous or value.ctypes.data % alignment:
        value = value.copy()
    return _views(group, _readonly(value))


def _readonly(array: Array) -> Array:
    start, end = _bounds(array)
    return raw_bytes(start, end - start, array, readonly=True)


def _bounds(array: Array) -> tuple[int, int]:
    """The half-open range of addresses that an array reaches."""
    start = array.ctypes.data
    if array.flags.c_contiguous:
        return start, start + array.nbytes
    reach = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    below, above = sum(min(each, 0) for each in reach), sum(max(each, 0) for each in reach)
    return start + below, start + above + array.itemsize


def _checked_values(given: Any, buffers: Mapping[str, Buffer], role: str) -> dict[str, Array]:
    """An array for each buffer, in their order: of its shape, or else of its size in bytes."""
    if given is None:
        given = {}
    elif role == "parameter" and isinstance(given, list | tuple):
        if len(given) != len(buffers):
            expected = f"{len(buffers)} parameter(s) ({_listed(list(buffers))})"
            raise ValueError(f"expected {expected}, got {len(given)}")
        given = dict(zip(buffers, given, strict=True))
    elif not isinstance(given, Mapping):
        raise TypeError(f"{role}s must map names to arrays, not be a {type(given).__name__}")
    faults = []
    if missing := [name for name in buffers if name not in given]:
        faults.append(f"missing {role}(s): {_listed(missing)}")
    if extra := [name for name in given if name not in buffers]:
        faults.append(f"unknown {role}(s): {_listed(extra)}")
    if faults:
        raise ValueError("; ".join(faults))
    return {name: _checked(given[name], each, role) for name, each in buffers.items()}


def _checked(value: Any, buffer: Buffer, role: str) -> Array:
    what = f"{role} {buffer.name!r}"
    is_bytes = buffer._layout is None
    try:
        array = np.asarray(memoryview(value) if is_bytes and isinstance(value, bytes) else value)
    except ValueError as error:
        raise ValueError(f"{what} is not an array: {error}") from None
    if array.dtype.hasobject:
        raise TypeError(f"{what} must be an array of plain data, but holds Python objects")
    if is_bytes:
        if array.nbytes != buffer.size:
            raise ValueError(f"{what} must have a size of {buffer.size} bytes, got {array.nbytes}")
        return array
    if array.shape != buffer.shape:
        raise ValueError(f"{what} must have shape {buffer.shape}, got {array.shape}")
    if np.can_cast(array.dtype, buffer.dtype, "safe"):
        return array
    if type(value) in (list, tuple, int, float, complex) and _suits(array, buffer.dtype):
        return array.astype(buffer.dtype)
    raise ValueError(f"{what} must have dtype {buffer.dtype}, got {array.dtype}")


def _suits(numbers: Array, dtype: np.dtype[Any]) -> bool:
    """Python numbers have no dtype of their own: they may be rounded, but not wrapped around."""
    if numbers.dtype.kind in "iu" and dtype.kind in "iu":
        return np.array_equal(numbers.astype(dtype), numbers)
    return dtype.kind in "fc" and np.can_cast(numbers.dtype, dtype, "same_kind")


def _listed(names: list[Any]) -> str:
    rest = len(names) - _NAMES_LISTED
    return ", ".join(map(repr, names[:_NAMES_LISTED])) + f" and {rest:,} more" * (rest > 0)
