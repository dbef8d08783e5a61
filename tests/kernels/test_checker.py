"""Each rule of `check` has a test that breaks it. These tests reach into the private tables."""

import contextlib

import numpy as np
import pytest

from nballoc import Allocator, Arena, CorruptionError, Pool
from nballoc.kernels import tables
from nballoc.kernels.admin import checker


class Row:
    """Writes through to both tables."""

    def __init__(self, *halves):
        self._half_with = {field: half for half in halves for field in half.dtype.names}

    def __getitem__(self, field):
        return self._half_with[field][field]

    def __setitem__(self, field, value):
        self._half_with[field][field] = value

    @property
    def state(self):
        return self["stamp"] & tables.STATE_MASK


def rows_of(allocator):
    heap = allocator._heap
    extents = tables.view(int(heap["extents"]), tables.EXTENT, heap["row_count"])
    return map(Row, extents, tables.view(int(heap["links"]), tables.LINK, heap["row_count"]))


def row_at(allocator, offset):
    rows = rows_of(allocator)
    return next(row for row in rows if row.state != tables.SPARE and row["offset"] == offset)


def thread_of(allocator):
    return tables.view(int(allocator._heap["threads.first"]), tables.THREAD)[0]


def striped(allocator, size=1024):
    """Every second block is free, from the second on. The first has a view."""
    pieces = [allocator.alloc(size) for _ in range(9)]
    pieces[0].view()
    for piece in pieces[1::2]:
        allocator.free(piece)
    return allocator


@contextlib.contextmanager
def changed(record, field, value):
    original = record[field].copy()
    record[field] = value
    try:
        yield
    finally:
        record[field] = original


def with_state(record, state):
    return record, "stamp", (record["stamp"] & ~tables.STATE_MASK) | state


def wrong_count(allocator):
    row = allocator.allocations["handle"][0] & tables.ROW_MASK
    return (
        tables.view(int(allocator._heap["meminfos"]), tables.MEMINFO, row + 1)[row],
        "refcount",
        0,
    )


BREAKAGES = [
    ("links", lambda a: (row_at(a, 0), "next", 10**9)),
    ("links", lambda a: (row_at(a, 2048), "next", row_at(a, 2048)["prev"])),
    ("states", lambda a: with_state(row_at(a, 2048), 99)),
    ("tiling", lambda a: (row_at(a, 2048), "size", 1280)),
    ("tiling", lambda a: (a._heap, "size", a.size + 256)),
    ("merging", lambda a: with_state(row_at(a, 2048), tables.GAP)),
    ("sizes", lambda a: (row_at(a, 2048), "nbytes", 1025)),
    ("counters", lambda a: (a._heap, "allocated", 0)),
    ("rows", lambda a: (a._heap, "empties", 1)),
    ("rows", lambda a: (a._heap, "rows.spare", 1)),
    ("bins", lambda a: (row_at(a, 1024), "bin", 9)),
    ("bins", lambda a: (a._heap["bins.heads"], 4, 0)),
    ("bitmaps", lambda a: (a._heap, "bins.summary", 0)),
    ("bitmaps", lambda a: (a._heap["bins.occupied"], 0, -1)),
    ("caches", lambda a: with_state(row_at(a, 2048), tables.CACHED)),
    ("stacks", lambda a: with_state(row_at(a, 2048), tables.CHUNK)),
    ("references", wrong_count),
    ("pages", lambda a: (a._heap, "pages.dirty", 0)),
    ("pages", lambda a: (tables.view(int(a._heap["page_map"]), np.dtype(int)), 0, 0)),
    ("padding", lambda a: (row_at(a, 2048), "nbytes", 1000)),
]


def assert_breaks(allocator, rule, breakage):
    allocator.check()
    with changed(*breakage), pytest.raises(CorruptionError, match=f"rule of {rule}:"):
        allocator.check()
    allocator.check()


@pytest.mark.parametrize("policy", ["best_fit", "good_fit"])
@pytest.mark.parametrize(("rule", "breakage"), BREAKAGES)
def test_a_broken_rule_is_named(policy, rule, breakage):
    allocator = striped(Allocator(policy=policy, debug=True))
    assert_breaks(allocator, rule, breakage(allocator))


@pytest.mark.parametrize("size", [1024, 2**20])
def test_a_bin_out_of_order(size):
    """Swapping two children keeps every link sound, in a pairing heap and in a treap."""
    allocator = striped(Allocator(), size)
    gaps = (row_at(allocator, offset) for offset in allocator.gaps["offset"])
    root = next(gap for gap in gaps if gap["parent"] == 0)
    left, right = root["left"], root["right"]
    root["left"], root["right"] = right, left
    with pytest.raises(CorruptionError, match="rule of order:"):
        allocator.check()
    root["left"], root["right"] = left, right


def test_a_cache_with_a_loop_or_a_wrong_count():
    pool = striped(Pool())
    assert_breaks(pool, "caches", (thread_of(pool), "held", 1))
    assert_breaks(
        pool, "caches", (row_at(pool, 1024), "next_cached", thread_of(pool)["heads"].max())
    )


def test_the_rules_of_a_pool_alone():
    pool = Pool()
    arrays = [pool.empty(1) for _ in range(17_000)]
    slab = next(row for row in rows_of(pool) if row.state == tables.SLAB)
    assert_breaks(pool, "shares", (pool._heap, "slabs.vacant", len(arrays)))
    assert_breaks(pool, "slabs", (slab, "nbytes", 0))
    assert_breaks(
        pool, "sections", (tables.view(int(pool._heap["sections"]), np.dtype("u1")), 0, 0)
    )


def test_a_top_outside_its_chunk():
    arena = Arena()
    arena.empty(10)
    arena.check()
    assert_breaks(arena, "stacks", (thread_of(arena), "top", 1))


def test_every_rule_is_covered():
    assert ({rule for rule, _ in BREAKAGES} | {"order", "shares", "slabs", "sections"}) == {
        r.split(":")[0] for r in checker.RULES[1:]
    }


@pytest.mark.parametrize("field", ["prev", "next", "left", "right", "parent", "size", "offset"])
def test_no_damage_hangs_or_crashes_it(make, field):
    allocator = striped(make())
    found = 0
    for row in rows_of(allocator):
        for value in (*range(12), 2**32 - 1):
            with changed(row, field, value):
                try:
                    allocator.check()
                except CorruptionError:
                    found += 1
    assert found > 0
