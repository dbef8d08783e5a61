"""Pair the entries of a recording into the columns of a table. Time counts the entries.

It works on a batch of entries at a time, so that it needs little memory besides the columns.
"""

from collections.abc import Iterator

import numpy as np

from nballoc.compiler.decorators import entry
from nballoc.compiler.language.structs import Struct
from nballoc.kernels.recording import DEPTH_BITS
from nballoc.planning.arrays import Ints, Rows, ints, zeros

Columns = tuple[Ints, Ints, Ints]  # lower, upper and size

_BATCH = 1 << 14


class _Pairing(Struct):
    lower: Ints
    upper: Ints
    size: Ints
    row_count: int
    time: int
    newest: Ints  # by block, or by an arena's thread: 1 + its newest live row, or 0
    beneath: Ints  # in an arena, by row: what `newest` was before it
    key: Ints  # in an arena, by row

    def __init__(self, entries: Rows, owners: int) -> None:
        super().__init__()
        count = sum(int((each["nbytes"] >= 0).sum()) for each in _written(entries))
        events = np.count_nonzero(entries["time"])
        self.lower, self.upper, self.size = zeros(count), np.full(count, events), zeros(count)
        self.newest = zeros(owners)


def _batches(values: Rows) -> Iterator[Rows]:
    return (values[start : start + _BATCH] for start in range(0, len(values), _BATCH))


def _written(entries: Rows) -> Iterator[Rows]:
    for batch in _batches(entries):
        if (is_written := batch["time"] != 0).any():
            yield batch if is_written.all() else batch.compress(is_written)


def _in_order(entries: Rows) -> Iterator[Rows]:
    """Batches of entries by time. Those of a lone thread need no sorting."""
    latest = 0
    for times in (each["time"] for each in _written(entries)):
        if times[0] < latest or (times[1:] < times[:-1]).any():
            order = np.argsort(entries["time"], kind="stable")
            return map(entries.take, _batches(order[-np.count_nonzero(entries["time"]) :]))
        latest = times[-1]
    return _written(entries)


@entry
def _match_blocks(pairs: _Pairing, blocks: Ints, nbytes: Ints, is_unpaired: Ints) -> None:
    for each in range(len(blocks)):
        block, row = blocks[each], pairs.row_count
        if nbytes[each] >= 0:
            pairs.lower[row], pairs.size[row] = pairs.time, nbytes[each]
            pairs.newest[block] = pairs.row_count = row + 1
        elif pairs.newest[block]:
            pairs.upper[pairs.newest[block] - 1] = pairs.time
        else:
            is_unpaired[each] = 1
        pairs.time += 1


def pair_blocks(entries: Rows) -> Columns:
    """The entries of one block take turns, so a free belongs to the entry before it.

    The blocks from before the recording come first.
    """
    batches = _in_order(entries)
    pairs = _Pairing(entries, int(entries["key"].max(initial=0)) + 1)
    ends, sizes = [zeros(0)], [zeros(0)]
    for batch in batches:
        start, is_unpaired = pairs.time, zeros(len(batch))
        _match_blocks.call(pairs.address, ints(batch["key"]), ints(batch["nbytes"]), is_unpaired)
        unpaired = np.flatnonzero(is_unpaired)
        ends.append(np.maximum(start + unpaired, 1))
        sizes.append(~batch["nbytes"][unpaired])
    if earlier := sum(map(len, ends)):
        pairs.lower = np.concatenate([zeros(earlier), pairs.lower])
        pairs.upper = np.concatenate([*ends, pairs.upper])
        pairs.size = np.concatenate([*sizes, pairs.size])
    return pairs.lower, pairs.upper, pairs.size


@entry
def _unwind_stacks(pairs: _Pairing, threads: Ints, keys: Ints, nbytes: Ints) -> None:
    for each in range(len(keys)):
        top, row = pairs.newest[threads[each]], pairs.row_count
        if nbytes[each] >= 0:
            pairs.lower[row], pairs.size[row] = pairs.time, nbytes[each]
            pairs.beneath[row], pairs.key[row] = top, keys[each]
            top = pairs.row_count = row + 1
        while nbytes[each] < 0 and top and pairs.key[top - 1] >= keys[each]:
            pairs.upper[top - 1], top = pairs.time, pairs.beneath[top - 1]
        pairs.newest[threads[each]] = top
        pairs.time += 1


def pair_stacks(entries: Rows) -> Columns:
    """A release ends what its thread allocated under at least as many marks as it leaves."""
    batches, threads = _in_order(entries), zeros(0)
    for batch in _written(entries):
        threads = np.union1d(threads, batch["key"] >> DEPTH_BITS)
    pairs = _Pairing(entries, len(threads))
    pairs.beneath, pairs.key = zeros(len(pairs.size)), zeros(len(pairs.size))
    for batch in batches:
        numbers = ints(threads.searchsorted(batch["key"] >> DEPTH_BITS))
        _unwind_stacks.call(pairs.address, numbers, ints(batch["key"]), ints(batch["nbytes"]))
    return pairs.lower, pairs.upper, pairs.size
