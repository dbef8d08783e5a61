"""The columns behind `Lifetimes`, and the rules that they keep."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from nballoc.planning.arrays import Ints, frozen
from nballoc.planning.events import find_overlap
from nballoc.planning.gaps import Stretches, stretches_of, whole_stretches
from nballoc.units import INT64_MAX

TOTAL_LIMIT = 2**61  # leaves the planner room to add any two offsets
LONGEST_TEXT = 100_000  # with its guards, this is a cell that the csv module still reads

Refusal = Callable[[int, str], ValueError]  # the error for a row and its fault


class Table(NamedTuple):
    """One row for each buffer. Kernels trust these arrays, so only this module makes one."""

    lower: Ints
    upper: Ints
    size: Ints
    alignment: Ints
    offset: Ints
    ids: list[str] | None  # None where they are the row numbers
    gaps: list[str] | None
    hint: Ints | None = None  # MiniMalloc's wish for each offset, which is only passed on
    cut: Stretches | None = None  # only where some pinned buffer lies in the gap of another

    def name_of(self, row: int) -> str:
        return str(row) if self.ids is None else self.ids[row]

    def stretches(self) -> Stretches:
        """The buffers as they count as live: whole, unless the pins need their gaps."""
        return self.cut or whole_stretches(self.lower, self.upper, self.size)

    def find_clash(self, offsets: Ints) -> list[int]:
        """Two rows that use the same bytes at once, if any do. One at -1 is left out."""
        return _clash(self._cut_where(offsets), offsets)

    def _cut_where(self, offsets: Ints) -> Stretches:
        return stretches_of(self.lower, self.upper, self.size, self.gaps, only=offsets >= 0)


def _clash(used: Stretches, offsets: Ints) -> list[int]:
    clash = find_overlap(used.lower, used.upper, used.size, used.offsets(offsets))
    return sorted(int(used.row[each]) for each in clash or ())


def checked_table(
    columns: Mapping[str, Any], ids: list[str] | None, gaps: list[str] | None, refusal: Refusal
) -> Table:
    """Read-only copies of the columns, of which `alignment`, `offset` and `hint` may be missing."""
    lower = _column(columns["lower"], "lower", None, refusal)
    given = {"alignment": 1, "offset": -1, **columns}
    upper, size, alignment, offset = (
        _column(given[name], name, len(lower), refusal)
        for name in ("upper", "size", "alignment", "offset")
    )
    hint = _column(given["hint"], "hint", len(lower), refusal) if "hint" in given else None
    table = Table(lower, upper, size, alignment, offset, ids, gaps, hint)
    if ids is not None:
        _check_ids(ids, len(lower), refusal)
    _check_rows(table, refusal)
    if find_overlap(lower, upper, size, offset) is None:
        return table
    cut = table._cut_where(offset)
    if clash := _clash(cut, offset):
        first, second = map(table.name_of, clash)
        cause = f"pinned buffers {first!r} and {second!r} overlap while both are live"
        raise refusal(clash[1], cause)
    return table._replace(cut=cut)


def recorded_table(lower: Ints, upper: Ints, size: Ints) -> Table:
    """Take over the columns of a recording, which can break no rule but that of the total."""
    if size.sum(dtype=float) + len(size) >= 0.99 * TOTAL_LIMIT:
        raise ValueError("overflow: the recorded sizes add up to about 2**61 bytes or more")
    alignment, offset = np.full_like(size, 1), np.full_like(size, -1)
    for column in (lower, upper, size, alignment, offset):
        frozen(column)
    return Table(lower, upper, size, alignment, offset, None, None)


def _column(values: Any, name: str, count: int | None, refusal: Refusal) -> Ints:
    """With a count, one value stands for all rows."""
    array = np.asarray(values)
    if array.ndim == 0 and count is not None:
        array = np.broadcast_to(array, count)
    if array.ndim != 1 or count not in (None, len(array)):
        wanted = "one dimension" if count is None else f"the length of lower, {count}"
        raise ValueError(f"{name} must have {wanted}; its shape is {array.shape}")
    if array.dtype.kind in "mM":
        raise TypeError(f"{name} must be integers, not {array.dtype}")
    if array.dtype.kind != "i":
        for row, value in enumerate(array.tolist()):
            is_integer = type(value) is int or isinstance(value, np.integer)
            if not (is_integer or (type(value) is float and value.is_integer())):
                raise TypeError(f"row {row}: {name} must be an integer, got {value!r}")
            if not (~INT64_MAX <= value <= INT64_MAX if is_integer else abs(value) < 2**53):
                raise refusal(row, f"overflow: {name} {value} is too large to hold exactly")
    return frozen(np.array(array, np.int64, order="C"))


def _check_ids(ids: list[str], count: int, refusal: Refusal) -> None:
    if len(ids) != count:
        raise ValueError(f"ids must have the length of lower, {count}; it has {len(ids)}")
    if len(set(ids)) == count and max(map(len, ids), default=0) <= LONGEST_TEXT:
        return
    seen = set()
    for row, name in enumerate(ids):
        if len(name) > LONGEST_TEXT:
            raise refusal(row, f"id has more than {LONGEST_TEXT:,} characters")
        if name in seen:
            raise refusal(row, f"duplicate id {name!r}")
        seen.add(name)


def _reach(table: Table) -> Ints:
    """For the rows up to each, the highest pinned byte with all free buffers stacked above it.

    No plan is higher, so a plan's offsets are valid pins. It is exact until it meets the limit.
    """
    size, alignment, offset = (
        np.minimum(each, TOTAL_LIMIT) for each in (table.size, table.alignment, table.offset)
    )
    is_free = offset < 0
    pinned_top = np.maximum.accumulate(np.where(is_free, 0, offset + size))
    return pinned_top + np.cumsum(np.where(is_free, size + alignment, 0))


def _check_rows(table: Table, refusal: Refusal) -> None:
    lower, upper, size, alignment, offset, *_ = table
    rules = (
        (size < 0, "size {size} is negative"),
        (upper < lower, "upper {upper} is below lower {lower}"),
        (alignment < 1, "alignment {alignment} is not positive"),
        (offset < -1, "offset {offset} is negative"),
        (alignment >= TOTAL_LIMIT, "overflow: alignment {alignment} is 2**61 or more"),
        (_reach(table) >= TOTAL_LIMIT, "overflow: sizes and offsets add up to 2**61 bytes or more"),
        (
            np.maximum(offset, 0) % np.maximum(alignment, 1) != 0,
            "offset {offset} is not a multiple of alignment {alignment}",
        ),
    )
    for is_broken, cause in rules:
        if is_broken.any():
            row = int(is_broken.argmax())
            cells = {name: each[row] for name, each in zip(table._fields, table[:5], strict=False)}
            raise refusal(row, cause.format(**cells))
